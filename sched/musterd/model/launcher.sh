#!/bin/sh
# Runs an ordinary program as a BOINC task, in the task's folder.
program=@PROGRAM@
checkpoint=@CHECKPOINT@
exec 2>>stderr.txt

walltime=0 cluster=
case ${1-} in
    @CLUSTER_FLAG@*) walltime=${1#*=} cluster=yes; shift ;;
    @WALLTIME_FLAG@*) walltime=${1#*=}; shift ;;
esac

# Inputs of the names that this is asked about are dated like musterd_started.
was_written() {
    [ -e "$1" ] && { [ "$1" -nt musterd_started ] || [ "$1" -ot musterd_started ]; }
}

# Whenever the client starts a task, it copies in the inputs and programs that the folder lacks.
start_again() {
    : >musterd_ended  # if this is interrupted too, what is left must not be resumed
    : >stderr.txt
    find . -type d ! -perm -700 -exec chmod u+rwx {} \;
    for name in * .[!.]* ..?*; do
        case $name in
            @CLIENT_FILES@ | stderr.txt | musterd_started | musterd_ended) ;;
            *) rm -rf "./$name" || exit 1 ;;
        esac
    done
    rm musterd_started || exit 1
    printf '0\nStarting again in a clean folder\n' >boinc_temporary_exit
    exit 0
}

signal_program() {
    kill -s "$1" -- "-$child" 2>/dev/null || kill -s "$1" "$child" 2>/dev/null
}

# The client's commands arrive at the start of a file that it maps: a byte 1, then the text.
obey_client() {
    command=$(dd if=boinc_mmap_file bs=16 count=1 | tr '\000\001' '.!')
    case $command in
        '!<suspend/>'*) signal_program STOP; suspended=yes ;;
        '!<resume/>'*) signal_program CONT; suspended= ;;
        '!<quit/>'* | '!<abort/>'*) kill "$$" ;;
        '!'*) ;;
        *) return ;;
    esac
    dd if=/dev/zero of=boinc_mmap_file bs=1 count=1 conv=notrunc
}

# A volunteer may suspend a task, or the whole computer, and that time is not the job's.
enforce_walltime() {
    now=$(date +%s)
    step=$((now - before)) before=$now
    if [ -z "$cluster" ]; then
        [ -z "$suspended" ] || return
        [ "$step" -ge 0 ] && [ "$step" -le 10 ] || step=1
    fi
    used=$((used + step))
    [ -z "$checkpoint" ] || echo "$used" >musterd_seconds
    if [ "$used" -gt $((walltime + 5)) ]; then
        : >musterd_timed_out
        signal_program KILL
    elif [ "$used" -gt "$walltime" ] && [ ! -e musterd_timed_out ]; then
        : >musterd_timed_out
        signal_program TERM
    fi
}

# A process of its own, so that the program is ended even if the launcher gets SIGKILL.
watch() {
    client=$PPID
    kill -0 "$client" || client=$$  # a client that runs as another user cannot be watched
    before=$(date +%s) used=0 suspended=
    [ ! -s musterd_seconds ] || read -r used <musterd_seconds
    while sleep 1; kill -0 "$$" && kill -0 "$client"; do
        obey_client
        [ "$walltime" -eq 0 ] || enforce_walltime
    done
    kill "$$"
    signal_program KILL
}

# Leaving with 0 and no finish file tells the client to start the task again later.
child= watcher=
trap '[ -z "$child" ] || signal_program KILL; kill $watcher 2>/dev/null; exit 0' HUP INT TERM

if [ -e musterd_started ] && [ -e init_data.xml ]; then
    sleep 2  # for the watcher of a killed launcher to end the earlier program
    if [ -e musterd_ended ] || ! was_written "$checkpoint"; then start_again; fi
else
    touch -c -t 200001020304 stdout stdout.txt ${checkpoint:+"$checkpoint"}
    touch -t 200001020304 musterd_started || exit 1
fi
rm -f musterd_ended musterd_timed_out
chmod +x "$program" 2>/dev/null
# The program leads a process group, so that a signal reaches its children too.
if command -v setsid >/dev/null; then
    setsid "$program" "$@" </dev/null >>musterd_stdout &
else
    set -m
    "$program" "$@" </dev/null >>musterd_stdout &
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
: >musterd_ended

for name in stdout stdout.txt; do
    was_written "$name" || ln -f musterd_stdout "$name" 2>/dev/null || cp musterd_stdout "$name"
done

# A failed task silences a client for minutes, so a cluster job's status travels in a file.
if [ -n "$cluster" ]; then
    if [ -e musterd_timed_out ]; then ending=walltime; else ending=exit; fi
    echo "$ending $status" >@STATUS_FILE@
    status=0
elif [ -e musterd_timed_out ]; then
    echo "musterd: stopped at its walltime of $walltime s" >&2
    status=124
fi
echo "$status" >boinc_finish_called
exit "$status"
