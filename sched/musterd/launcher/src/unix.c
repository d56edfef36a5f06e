// Files and processes on Linux, Android and macOS.
#include "launcher.h"
#ifndef _WIN32

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

struct Child {
    pid_t id;
    int input;
};

static volatile sig_atomic_t stop_signal;
static pid_t first_parent;

FileInfo file_info(const char *path) {
    struct stat found;
    if (lstat(path, &found)) return (FileInfo){.kind = ABSENT};
    Kind kind = S_ISREG(found.st_mode) ? REGULAR : S_ISDIR(found.st_mode) ? FOLDER : OTHER;
    return (FileInfo){kind, found.st_size, (int64_t)found.st_mtim.tv_sec * 1000000000 + found.st_mtim.tv_nsec};
}

FILE *open_file(const char *path, Access access) {
    int flags = access == READ ? O_RDONLY : O_WRONLY | O_CREAT | (access == CREATE ? O_EXCL : O_TRUNC);
    int descriptor = open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    struct stat found;
    if (descriptor < 0) return NULL;
    if (!fstat(descriptor, &found) && S_ISREG(found.st_mode)) return fdopen(descriptor, access == READ ? "r" : "w");
    close(descriptor);
    return NULL;
}

bool seek_file(FILE *file, int64_t position) {
    return !fseeko(file, position, SEEK_SET);
}

List list_folder(const char *path) {
    List names = {0};
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) ADD(&names, format("%s", entry->d_name));
    }
    if (folder) closedir(folder);
    return names;
}

char *real_path(const char *path) {
    return realpath(path, NULL);
}

bool make_folder(const char *path) {
    return !mkdir(path, 0777);
}

bool remove_entry(const char *path, Kind kind) {
    return !(kind == FOLDER ? rmdir(path) : unlink(path));
}

bool rename_file(const char *from, const char *to) {
    return !rename(from, to);
}

bool link_file(const char *from, const char *to) {
    return !link(from, to);
}

void give_full_access(const char *path) {
    struct stat found;
    if (!lstat(path, &found) && !S_ISLNK(found.st_mode)) chmod(path, found.st_mode | S_IRWXU);
}

void set_modified(const char *path, int64_t seconds) {
    utimes(path, (struct timeval[]){{.tv_sec = (time_t)seconds}, {.tv_sec = (time_t)seconds}});
}

char *name_from_client(const char *name) {
    return (char *)name;
}

char *name_for_client(const char *name) {
    return (char *)name;
}

// A handler, unlike SIG_IGN, is not inherited by the program. A child's end also cuts a sleep short.
static void note_signal(int number) {
    if (number != SIGCHLD && number != SIGPIPE) stop_signal = number;
}

// Returns the arguments, without the launcher's name.
List start_up(int argc, char **argv) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART | SA_NOCLDSTOP};
    int numbers[] = {SIGHUP, SIGINT, SIGTERM, SIGCHLD, SIGPIPE};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaction(numbers[i], &action, NULL);
    for (int stream = 0; stream < 3; stream++) {  // or a file of ours would take a closed one's place
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
    }
    first_parent = getppid();
    return (List){argv + 1, (size_t)argc - 1};
}

static void redirect(int stream, const char *path) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
    if (descriptor < 0 || descriptor == stream) return;
    dup2(descriptor, stream);
    close(descriptor);
}

void open_stderr(void) {
    redirect(STDERR_FILENO, STDERR_FILE);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void sleep_ms(int milliseconds) {
    poll(NULL, 0, milliseconds);
}

bool is_asked_to_stop(void) {
    return stop_signal;
}

// The supervisor inherits the lock. Some file systems have no locks.
bool lock_slot(void) {
    int descriptor = open("boinc_lockfile", O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (!flock(descriptor, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK) return true;
    close(descriptor);
    return false;
}

char *map_client_memory(void) {
    int descriptor = open("boinc_mmap_file", O_RDWR | O_CLOEXEC);
    char *memory = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

bool client_is_alive(void) {
    static pid_t client = -1;
    if (client < 0) client = atoi(xml_text(task.init_data, "client_pid"));
    return getppid() == first_parent && (client <= 0 || !kill(client, 0) || errno != ESRCH);
}

// Without words, the child becomes the supervisor.
Child *start_command(List words, const char *output, bool with_errors) {
    int ends[2];
    if (pipe(ends)) return NULL;
    fflush(NULL);
    pid_t id = fork();
    if (id == 0) {
        dup2(ends[0], STDIN_FILENO);
        close(ends[0]);
        close(ends[1]);
        redirect(STDOUT_FILENO, output);
        if (with_errors) dup2(STDOUT_FILENO, STDERR_FILENO);
        if (!words.count) _exit(supervise(SHARED_FOLDER));
        execv(words.items[0], words.items);
        perror(words.items[0]);
        _exit(127);
    }
    close(ends[0]);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    if (id < 0) return NULL;
    Child *child = allocate(NULL, sizeof *child);
    *child = (Child){id, ends[1]};
    return child;
}

Child *start_supervisor(void) {
    return start_command((List){0}, STDOUT_FILE, false);
}

void send_order(Child *child, Order order) {
    if (write(child->input, &(char){(char)order}, 1) < 0) return;  // it has ended, which waiting will show
}

bool wait_for_child(Child *child, int milliseconds, int *status) {
    int raw;
    if (waitpid(child->id, &raw, WNOHANG) <= 0) {
        sleep_ms(milliseconds);
        if (waitpid(child->id, &raw, WNOHANG) <= 0) return false;
    }
    close(child->input);
    *status = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
    return true;
}

void kill_child(Child *child) {
    kill(child->id, SIGKILL);
}

#endif
