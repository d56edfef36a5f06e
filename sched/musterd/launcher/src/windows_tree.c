// The program and its descendants on Windows. They are in a job object, which ends them if the supervisor dies.
#include "launcher.h"
#ifdef _WIN32

#include "windows_text.h"

#include <psapi.h>

#define MAX_PROCESSES 4096
#define KILL_SECONDS 5
#define CANNOT_RUN 127
#define TERMINATED 143  // as after SIGTERM elsewhere

typedef LONG(NTAPI *ProcessCall)(HANDLE);

static HANDLE job, program;
static struct {
    DWORD assigned, count;
    ULONG_PTR ids[MAX_PROCESSES];
} members;
static struct {
    ULONG_PTR id;
    HANDLE process;
} suspended[MAX_PROCESSES];
static size_t suspended_count;

static DWORD list_members(void) {
    members.count = 0;
    QueryInformationJobObject(job, JobObjectBasicProcessIdList, &members, sizeof members, NULL);
    return members.count;
}

static bool has_extension(const char *name, const char *extension) {
    const char *dot = strrchr(name, '.');
    return dot && !_stricmp(dot, extension);
}

// Inside quotes, cmd.exe gives no character a meaning but %. And it does not expand a variable's value again.
static void set_batch_command(List words) {
    char *line = "";
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        const char *quote = !i || !*word || strpbrk(word, " \t\"&|<>^(),;=%!") ? "\"" : "";
        char *doubled = allocate(NULL, 2 * strlen(word) + 1), *to = doubled;
        for (; *word; word++) {
            if ((*to++ = *word) == '"') *to++ = '"';
        }
        *to = 0;
        line = format("%s%s%s%s%s", line, i ? " " : "", quote, doubled, quote);
    }
    SetEnvironmentVariableW(L"MUSTERD_COMMAND", wide(line));
}

// Interpreters are named in full, since Windows would look among the task's inputs first.
static char *full_command(List words, const char **application) {
    const char *system = format("%s\\System32", getenv("SystemRoot"));
    for (char *at = words.items[0]; (at = strchr(at, '/'));) *at = '\\';
    List all = {0};
    if (has_extension(words.items[0], ".bat") || has_extension(words.items[0], ".cmd")) {
        set_batch_command(words);
        *application = format("%s\\cmd.exe", system);
        return "cmd.exe /d /v:off /s /c \"%MUSTERD_COMMAND%\"";
    }
    if (has_extension(words.items[0], ".ps1")) {
        ADD(&all, format("%s\\WindowsPowerShell\\v1.0\\powershell.exe", system));
        ADD(&all, "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File");
    }
    extend(&all, words);
    *application = all.items[0];
    return command_line(all);
}

void start_tree(const char *folder, List words, List environment) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {0};
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    job = CreateJobObjectW(NULL, NULL);
    SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    for (size_t i = 0; i < environment.count; i++) {
        char *value = strchr(environment.items[i], '=');
        *value++ = 0;
        SetEnvironmentVariableW(wide(environment.items[i]), wide(value));
    }
    const char *application, *line = full_command(words, &application);
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    STARTUPINFOW start = {.cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES};
    start.hStdInput = CreateFileW(L"NUL", GENERIC_READ, FILE_SHARE_READ, &inherited, OPEN_EXISTING, 0, NULL);
    start.hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE);
    start.hStdError = GetStdHandle(STD_ERROR_HANDLE);
    PROCESS_INFORMATION started;
    // It starts suspended, so that it has no child before it is in the job.
    if (!SetCurrentDirectoryW(wide(folder)) ||
        !CreateProcessW(wide(application), wide(line), NULL, NULL, TRUE, CREATE_SUSPENDED, NULL, NULL, &start, &started)) {
        fprintf(stderr, "musterd: cannot run %s: Windows error %lu\n", application, GetLastError());
        return;
    }
    if (!AssignProcessToJobObject(job, started.hProcess)) {
        fprintf(stderr, "musterd: cannot make a job object: Windows error %lu\n", GetLastError());
        TerminateProcess(started.hProcess, 1);
        exit(1);
    }
    program = started.hProcess;
    ResumeThread(started.hThread);
}

// 0 if none came in time, and EOF if none will.
int next_order(int milliseconds) {
    HANDLE input = GetStdHandle(STD_INPUT_HANDLE);
    DWORD waiting;
    unsigned char order;
    if (!PeekNamedPipe(input, NULL, 0, NULL, &waiting, NULL)) return EOF;
    if (waiting) return ReadFile(input, &order, 1, &waiting, NULL) ? order : EOF;
    WaitForSingleObject(program, (DWORD)milliseconds);
    return 0;
}

static ProcessCall system_call(const char *name) {
    return (ProcessCall)(void (*)(void))GetProcAddress(GetModuleHandleW(L"ntdll.dll"), name);
}

// Suspensions add up, so each process gets one. Returns whether there was a new process.
static bool suspend_new_members(void) {
    size_t before = suspended_count;
    for (DWORD i = list_members(); i-- && suspended_count < MAX_PROCESSES;) {
        size_t known = 0;
        while (known < suspended_count && suspended[known].id != members.ids[i]) known++;
        if (known < suspended_count) continue;
        HANDLE process = OpenProcess(PROCESS_SUSPEND_RESUME, FALSE, (DWORD)members.ids[i]);
        if (!process) continue;
        system_call("NtSuspendProcess")(process);
        suspended[suspended_count].id = members.ids[i];
        suspended[suspended_count++].process = process;
    }
    return suspended_count > before;
}

void signal_tree(Order order) {
    while (order == SUSPEND && suspend_new_members()) {}
    while (order == RUN && suspended_count) {
        system_call("NtResumeProcess")(suspended[--suspended_count].process);
        CloseHandle(suspended[suspended_count].process);
    }
    if (order == TERMINATE || order == KILL) TerminateJobObject(job, TERMINATED);
}

bool program_has_ended(int *status) {
    DWORD code = CANNOT_RUN;
    if (program && WaitForSingleObject(program, 0) == WAIT_TIMEOUT) return false;
    if (program) GetExitCodeProcess(program, &code);
    *status = (int)code;
    return true;
}

// Ctrl-C or a closing console, the end of a session, and a start during either.
bool was_shut_down(int status) {
    DWORD code = (DWORD)status;
    return code == 0xc000013a || code == 0x40010004 || code == 0xc000026b;
}

void measure_tree(Usage *usage) {
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION used = {0};
    QueryInformationJobObject(job, JobObjectBasicAccountingInformation, &used, sizeof used, NULL);
    usage->cpu_time = (double)(used.TotalUserTime.QuadPart + used.TotalKernelTime.QuadPart) / 1e7;
    usage->memory = 0;
    for (DWORD i = list_members(); i--;) {
        HANDLE process = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, (DWORD)members.ids[i]);
        PROCESS_MEMORY_COUNTERS counters;
        if (!process) continue;
        if (K32GetProcessMemoryInfo(process, &counters, sizeof counters)) {
            usage->memory += (double)counters.WorkingSetSize;
        }
        CloseHandle(process);
    }
}

void end_tree(void) {
    TerminateJobObject(job, TERMINATED);
    for (double start = seconds_now(); list_members() && seconds_now() - start < KILL_SECONDS;) Sleep(5);
}

#endif
