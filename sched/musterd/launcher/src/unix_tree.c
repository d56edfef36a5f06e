// The program and its descendants on Linux, Android and macOS.
//
// On Linux the supervisor adopts orphans, so none is lost. On macOS an orphan is found by its process group.
// A system without Linux's /proc has only that group, and no CPU time until the program ends.
#include "launcher.h"
#ifndef _WIN32

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__
#include <libproc.h>
#include <mach/mach_time.h>
#define MAXRSS_UNIT 1
#else
#define MAXRSS_UNIT 1024
#endif
#ifdef __linux__
#include <sys/prctl.h>
#endif

#define KILL_SECONDS 5

typedef struct {
    pid_t id, parent, group;
    double cpu_time;  // with that of the children that it has waited for
    double memory;
} Process;

static pid_t program;
static Process *processes;
static size_t process_count;

static void add_process(Process process) {
    if (process_count % 256 == 0) processes = allocate(processes, (process_count + 256) * sizeof process);
    processes[process_count++] = process;
}

#ifdef __APPLE__

static void list_processes(void) {
    static pid_t ids[1 << 15];
    mach_timebase_info_data_t unit;
    mach_timebase_info(&unit);
    for (int i = proc_listallpids(ids, sizeof ids); i-- > 0;) {
        struct proc_bsdshortinfo info;
        struct rusage_info_v1 used = {0};
        if (proc_pidinfo(ids[i], PROC_PIDT_SHORTBSDINFO, 0, &info, sizeof info) <= 0) continue;
        proc_pid_rusage(ids[i], RUSAGE_INFO_V1, (rusage_info_t *)&used);
        uint64_t ticks = used.ri_user_time + used.ri_system_time + used.ri_child_user_time + used.ri_child_system_time;
        add_process((Process){ids[i], (pid_t)info.pbsi_ppid, (pid_t)info.pbsi_pgid,
                              (double)ticks * unit.numer / unit.denom / 1e9, (double)used.ri_resident_size});
    }
}

#else

static void read_process(pid_t id) {
    char path[32], text[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)id);
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0) return;
    ssize_t size = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    text[size > 0 ? size : 0] = 0;
    char *at = strrchr(text, ')');  // the name before it may hold anything
    if (!at || strlen(at) < 4) return;
    double field[25];  // numbered as in proc(5)
    at += 3;
    for (int i = 4; i < 25; i++) field[i] = (double)strtoll(at, &at, 10);
    add_process((Process){id, (pid_t)field[4], (pid_t)field[5],
                          (field[14] + field[15] + field[16] + field[17]) / (double)sysconf(_SC_CLK_TCK),
                          field[24] * (double)sysconf(_SC_PAGESIZE)});
}

static void list_processes(void) {
    DIR *folder = opendir("/proc");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (atoi(entry->d_name) > 0) read_process(atoi(entry->d_name));
    }
    if (folder) closedir(folder);
}

#endif

// Moves the program and its descendants to the front of `processes`, and returns their number.
static size_t find_tree(void) {
    process_count = 0;
    list_processes();
    size_t count = 0;
    for (size_t visited = 0; visited <= count; visited++) {
        pid_t parent = visited ? processes[visited - 1].id : getpid();
        for (size_t i = count; i < process_count; i++) {
            Process one = processes[i];
            if (one.parent != parent && one.group != program) continue;
            processes[i] = processes[count];
            processes[count++] = one;
        }
    }
    return count;
}

static _Noreturn void become_program(const char *folder, List words, List environment) {
    setpgid(0, 0);
    if (getppid() == 1) setpriority(PRIO_PROCESS, 0, 19);  // a container does not inherit the client's choice
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    for (size_t i = 0; i < environment.count; i++) putenv(environment.items[i]);
    const char *name = words.items[0];
    if (!chdir(folder)) {
        setenv("PWD", real_path("."), 1);
        execvp(name, words.items);
        // A script may lack its first line, and Android has its shell in another place.
        char start[16] = "";
        int error = errno;
        bool is_read = read(open(name, O_RDONLY | O_CLOEXEC), start, sizeof start - 1) > 0;
        if (is_read && (error == ENOEXEC ? start[0] != 0x7f : starts_with(start, "#!/bin/sh"))) {
            List script = {0};
            ADD(&script, access("/bin/sh", X_OK) ? "/system/bin/sh" : "/bin/sh");
            extend(&script, words);
            execv(script.items[0], script.items);
        }
        errno = error;
    }
    bool lacks_loader = errno == ENOENT && !access(name, F_OK);
    const char *cause = lacks_loader ? "this host lacks its interpreter or loader" : strerror(errno);
    fprintf(stderr, "musterd: cannot run %s: %s\n", name, cause);
    _exit(127);
}

void start_tree(const char *folder, List words, List environment) {
#ifdef __linux__
    prctl(PR_SET_CHILD_SUBREAPER, 1);
#endif
    program = fork();
    if (program == 0) become_program(folder, words, environment);
    if (program < 0) {
        perror("musterd: cannot start a process");
        _exit(1);
    }
    setpgid(program, program);
}

// 0 if none came in time, and EOF if none will.
int next_order(int milliseconds) {
    unsigned char order;
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, milliseconds) <= 0) return 0;
    return read(STDIN_FILENO, &order, 1) == 1 ? order : EOF;
}

// Returns how many processes it has found.
static size_t send_signal(int number) {
    size_t count = find_tree();
    kill(-program, number);
    for (size_t i = 0; i < count; i++) {
        if (processes[i].group != program) kill(processes[i].id, number);
    }
    return count;
}

void signal_tree(Order order) {
    if (order == SUSPEND) {  // one may start a child just before it stops
        for (size_t before = 0, count; (count = send_signal(SIGSTOP)) > before;) before = count;
    }
    if (order == TERMINATE) send_signal(SIGTERM);
    if (order == RUN || order == TERMINATE) send_signal(SIGCONT);
    if (order == KILL) send_signal(SIGKILL);
}

bool program_has_ended(int *status) {
    int raw;
    for (pid_t id; (id = waitpid(-1, &raw, WNOHANG)) > 0;) {
        if (id != program) continue;
        *status = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
        return true;
    }
    return false;
}

// A computer that shuts down signals every process, and may reach the program first.
bool was_shut_down(int status) {
    if (status != 128 + SIGTERM && status != 128 + SIGHUP && status != 128 + SIGINT) return false;
    for (int ticks = 0; ticks < 5 && !is_asked_to_stop(); ticks++) sleep_ms(TICK_MS);
    return is_asked_to_stop();
}

void measure_tree(Usage *usage) {
    struct rusage ended;
    getrusage(RUSAGE_CHILDREN, &ended);
    usage->cpu_time = (double)(ended.ru_utime.tv_sec + ended.ru_stime.tv_sec) +
                      (double)(ended.ru_utime.tv_usec + ended.ru_stime.tv_usec) / 1e6;
    usage->memory = 0;
    for (size_t i = find_tree(); i--;) {
        usage->cpu_time += processes[i].cpu_time;
        usage->memory += processes[i].memory;
    }
    double largest = (double)ended.ru_maxrss * MAXRSS_UNIT;
    if (usage->peak_memory < largest) usage->peak_memory = largest;
}

void end_tree(void) {
    for (double start = seconds_now(); send_signal(SIGKILL) && seconds_now() - start < KILL_SECONDS;) {
        sleep_ms(5);
        while (waitpid(-1, NULL, WNOHANG) > 0) {}
    }
}

#endif
