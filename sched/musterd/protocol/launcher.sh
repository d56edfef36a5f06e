#!/bin/sh
# Runs an ordinary program as a BOINC task, in the task's folder.
program=@PROGRAM@
exec 2>>stderr.txt

walltime=
case ${1-} in @WALLTIME_FLAG@*)
    walltime=${1#*=}
    shift
esac

signal_program() {
    kill -s "$1" -- "-$child" 2>/dev/null || kill -s "$1" "$child" 2>/dev/null
}

# The client's commands arrive at the start of a file that it maps: a byte 1, then the text.
obey_client() {
    command=$(dd if=boinc_mmap_file bs=16 count=1 | tr '\000\001' '.!')
    case $command in
        '!<suspend/>'*) signal_program STOP ;;
        '!<resume/>'*) signal_program CONT ;;
        '!<quit/>'* | '!<abort/>'*) kill "$$" ;;
        '!'*) ;;
        *) return ;;
    esac
    dd if=/dev/zero of=boinc_mmap_file bs=1 count=1 conv=notrunc
}

enforce_walltime() {
    overrun=$(($(date +%s) - started - walltime))
    if [ "$overrun" -gt 5 ]; then
        signal_program KILL
    elif [ "$overrun" -gt 0 ] && [ ! -e musterd_timed_out ]; then
        : >musterd_timed_out
        signal_program TERM
    fi
}

# A process of its own, so that the program is ended even if the launcher gets SIGKILL.
watch() {
    client=$PPID
    kill -0 "$client" || client=$$  # a client that runs as another user cannot be watched
    started=$(date +%s)
    while sleep 1; kill -0 "$$" && kill -0 "$client"; do
        obey_client
        [ "${walltime:-0}" -eq 0 ] || enforce_walltime
    done
    kill "$$"
    signal_program KILL
}

# Leaving with 0 and no finish file tells the client to start the task again later.
child= watcher=
trap '[ -z "$child" ] || signal_program KILL; kill $watcher 2>/dev/null; exit 0' HUP INT TERM

rm -f musterd_timed_out
chmod +x "$program" 2>/dev/null
# The program leads a process group, so that a signal reaches its children too.
if command -v setsid >/dev/null; then
    setsid "$program" "$@" </dev/null >musterd_stdout &
else
    set -m
    "$program" "$@" </dev/null >musterd_stdout &
    set +m
fi
child=$!
watch >/dev/null 2>&1 &
watcher=$!

wait "$child"
status=$?
kill "$watcher" 2>/dev/null
kill -s KILL -- "-$child" 2>/dev/null
child= watcher=

for name in stdout stdout.txt; do
    [ -e "$name" ] || ln musterd_stdout "$name" 2>/dev/null || cp musterd_stdout "$name"
done

# A failed task silences a client for minutes, so a cluster job's status travels in a file.
if [ -n "$walltime" ]; then
    if [ -e musterd_timed_out ]; then ending=walltime; else ending=exit; fi
    echo "$ending $status" >@STATUS_FILE@
    status=0
fi
echo "$status" >boinc_finish_called
exit "$status"
