// Files and processes on Windows.
#include "launcher.h"
#ifdef _WIN32

#include "windows_text.h"

#include <fcntl.h>
#include <io.h>

#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)
#define TICKS_TO_1970 116444736000000000  // of 100 ns
#define SPACES " \t\n\r\v\f"

struct Child {
    HANDLE process, input;
};

static SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};

static wchar_t *decode(UINT code_page, const char *text) {
    int length = MultiByteToWideChar(code_page, 0, text, -1, NULL, 0);
    wchar_t *decoded = allocate(NULL, (size_t)length * sizeof(wchar_t));
    MultiByteToWideChar(code_page, 0, text, -1, decoded, length);
    return decoded;
}

static char *encode(UINT code_page, const wchar_t *text) {
    int size = WideCharToMultiByte(code_page, 0, text, -1, NULL, 0, NULL, NULL);
    char *encoded = allocate(NULL, (size_t)size);
    WideCharToMultiByte(code_page, 0, text, -1, encoded, size, NULL, NULL);
    return encoded;
}

wchar_t *wide(const char *text) {
    return decode(CP_UTF8, text);
}

// The form that may be longer than 260 characters. It lasts until the second call after this.
static wchar_t *long_path(const char *path) {
    static wchar_t buffers[2][32768];
    static int turn;
    wchar_t *given = wide(path), *buffer = buffers[turn ^= 1];
    wcscpy(buffer, L"\\\\?\\");
    GetFullPathNameW(given, 32760, buffer + 4, NULL);
    free(given);
    return buffer[5] == L':' ? buffer : buffer + 4;
}

static HANDLE open_handle(const char *path, DWORD access, DWORD creation, DWORD flags) {
    return CreateFileW(long_path(path), access, SHARE_ALL, NULL, creation, flags, NULL);
}

FileInfo file_info(const char *path) {
    WIN32_FILE_ATTRIBUTE_DATA found;
    if (!GetFileAttributesExW(long_path(path), GetFileExInfoStandard, &found)) return (FileInfo){.kind = ABSENT};
    Kind kind = found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? FOLDER : REGULAR;
    if (found.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) kind = OTHER;
    int64_t ticks = (int64_t)found.ftLastWriteTime.dwHighDateTime << 32 | found.ftLastWriteTime.dwLowDateTime;
    int64_t size = (int64_t)found.nFileSizeHigh << 32 | found.nFileSizeLow;
    return (FileInfo){kind, size, (int64_t)((uint64_t)(ticks - TICKS_TO_1970) * 100)};
}

FILE *open_file(const char *path, Access access) {
    if (file_info(path).kind == OTHER) return NULL;
    DWORD creation = access == READ ? OPEN_EXISTING : access == CREATE ? CREATE_NEW : CREATE_ALWAYS;
    DWORD rights = access == READ ? GENERIC_READ : GENERIC_WRITE;
    HANDLE file = open_handle(path, rights, creation, FILE_FLAG_OPEN_REPARSE_POINT);
    if (file == INVALID_HANDLE_VALUE) return NULL;
    return _fdopen(_open_osfhandle((intptr_t)file, _O_BINARY), access == READ ? "rb" : "wb");
}

bool seek_file(FILE *file, int64_t position) {
    return !_fseeki64(file, position, SEEK_SET);
}

List list_folder(const char *path) {
    List names = {0};
    WIN32_FIND_DATAW entry;
    HANDLE search = FindFirstFileW(long_path(format("%s/*", path)), &entry);
    if (search == INVALID_HANDLE_VALUE) return names;
    do {
        char *name = encode(CP_UTF8, entry.cFileName);
        if (strcmp(name, ".") && strcmp(name, "..")) ADD(&names, name);
    } while (FindNextFileW(search, &entry));
    FindClose(search);
    return names;
}

char *real_path(const char *path) {
    static wchar_t buffer[32768];
    HANDLE file = open_handle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (file == INVALID_HANDLE_VALUE) return NULL;
    DWORD length = GetFinalPathNameByHandleW(file, buffer, 32768, 0);
    CloseHandle(file);
    const wchar_t *found = length ? buffer : long_path(path);  // some RAM disks cannot tell
    char *real = encode(CP_UTF8, found[5] == L':' ? found + 4 : found);
    for (char *at = real; (at = strchr(at, '\\'));) *at = '/';
    return real;
}

bool make_folder(const char *path) {
    return CreateDirectoryW(long_path(path), NULL);
}

// A virus scanner may hold a new file for a moment.
static bool is_worth_retrying(int attempt) {
    DWORD error = GetLastError();
    if (attempt >= 20 || (error != ERROR_SHARING_VIOLATION && error != ERROR_DIR_NOT_EMPTY)) return false;
    Sleep(TICK_MS);
    return true;
}

bool remove_entry(const char *path, Kind kind) {
    const wchar_t *name = long_path(path);
    bool is_folder = GetFileAttributesW(name) & FILE_ATTRIBUTE_DIRECTORY;  // or a link to one
    if (kind != OTHER) SetFileAttributesW(name, FILE_ATTRIBUTE_NORMAL);
    for (int attempt = 0; !(is_folder ? RemoveDirectoryW(name) : DeleteFileW(name)); attempt++) {
        if (!is_worth_retrying(attempt)) return false;
    }
    return true;
}

bool rename_file(const char *from, const char *to) {
    for (int attempt = 0; !MoveFileW(long_path(from), long_path(to)); attempt++) {
        if (!is_worth_retrying(attempt)) return false;
    }
    return true;
}

bool link_file(const char *from, const char *to) {
    return CreateHardLinkW(long_path(to), long_path(from), NULL);
}

void give_full_access(const char *path) {
    (void)path;
}

void set_modified(const char *path, int64_t seconds) {
    HANDLE file = open_handle(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (file == INVALID_HANDLE_VALUE) return;
    int64_t ticks = seconds * 10000000 + TICKS_TO_1970;
    SetFileTime(file, NULL, NULL, &(FILETIME){(DWORD)ticks, (DWORD)(ticks >> 32)});
    CloseHandle(file);
}

// The client hands the server's UTF-8 to Windows as if it were in the local code page. This undoes that.
static char *from_client(const wchar_t *text) {
    char *bytes = encode(CP_ACP, text);
    bool is_utf8 = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, bytes, -1, NULL, 0);
    return is_utf8 && !wcscmp(decode(CP_ACP, bytes), text) ? bytes : encode(CP_UTF8, text);
}

char *name_from_client(const char *name) {
    return from_client(wide(name));
}

char *name_for_client(const char *name) {
    return file_info(name).kind != ABSENT ? (char *)name : encode(CP_UTF8, decode(CP_ACP, name));
}

// Returns the arguments, split as clients on other systems split them: by quotes of either kind, with no escapes.
List start_up(int argc, char **argv) {
    (void)argc, (void)argv;
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);  // inherited
    List words = {0};
    for (const char *at = from_client(GetCommandLineW()); *(at += strspn(at, SPACES));) {
        const char *ends = *at == '"' ? "\"" : *at == '\'' ? "'" : SPACES;
        at += !ends[1];
        size_t length = strcspn(at, ends);
        ADD(&words, format("%.*s", (int)length, at));
        at += length + (at[length] != 0);
    }
    return (List){words.items + 1, words.count - 1};
}

static HANDLE open_to_append(const char *path) {
    return CreateFileW(long_path(path), FILE_APPEND_DATA | FILE_READ_ATTRIBUTES | SYNCHRONIZE, SHARE_ALL,
                       &inherited, OPEN_ALWAYS, 0, NULL);
}

void open_stderr(void) {
    if (_wfreopen(long_path(STDERR_FILE), L"ab", stderr)) setvbuf(stderr, NULL, _IONBF, 0);
}

double seconds_now(void) {
    return (double)GetTickCount64() / 1000;
}

void sleep_ms(int milliseconds) {
    Sleep((DWORD)milliseconds);
}

bool is_asked_to_stop(void) {
    return false;  // Windows ends the process with a status after which the client starts it again
}

// The supervisor inherits the lock.
bool lock_slot(void) {
    HANDLE file = CreateFileW(L"boinc_lockfile", GENERIC_WRITE, 0, &inherited, OPEN_ALWAYS, 0, NULL);
    return file != INVALID_HANDLE_VALUE || GetLastError() != ERROR_SHARING_VIOLATION;
}

char *map_client_memory(void) {
    const char *name = xml_text(task.init_data, "comm_obj_name");
    HANDLE mapping = OpenFileMappingA(FILE_MAP_ALL_ACCESS, FALSE, format("Global\\shm_%s", name));
    if (!mapping) mapping = OpenFileMappingA(FILE_MAP_ALL_ACCESS, FALSE, format("shm_%s", name));
    return mapping ? MapViewOfFile(mapping, FILE_MAP_ALL_ACCESS, 0, 0, 0) : NULL;
}

// A client that runs as a service may not be opened, and is then taken to be alive while its id is in use.
bool client_is_alive(void) {
    static int id = -1;
    static HANDLE client;
    if (id < 0) id = atoi(xml_text(task.init_data, "client_pid"));
    if (id <= 0) return true;
    if (!client) client = OpenProcess(SYNCHRONIZE, FALSE, (DWORD)id);
    return client ? WaitForSingleObject(client, 0) == WAIT_TIMEOUT : GetLastError() != ERROR_INVALID_PARAMETER;
}

// Quoted so that the C runtime splits it into these words again.
char *command_line(List words) {
    size_t size = 1;
    for (size_t i = 0; i < words.count; i++) size += 2 * strlen(words.items[i]) + 3;
    char *line = allocate(NULL, size), *to = line;
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        bool is_quoted = !*word || strpbrk(word, SPACES "\"*?'");
        if (i) *to++ = ' ';
        if (is_quoted) *to++ = '"';
        for (size_t backslashes = 0;; word++) {
            if (*word == '"' || (!*word && is_quoted)) {
                for (backslashes += *word == '"'; backslashes; backslashes--) *to++ = '\\';
            }
            if (!*word) break;
            backslashes = *word == '\\' ? backslashes + 1 : 0;
            *to++ = *word;
        }
        if (is_quoted) *to++ = '"';
    }
    *to = 0;
    return line;
}

Child *start_command(List words, const char *output, bool with_errors) {
    STARTUPINFOW start = {.cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES};
    PROCESS_INFORMATION started;
    HANDLE input;
    if (!CreatePipe(&start.hStdInput, &input, &inherited, 1 << 16)) return NULL;
    SetHandleInformation(input, HANDLE_FLAG_INHERIT, 0);
    start.hStdOutput = open_to_append(output);
    start.hStdError = open_to_append(with_errors ? output : STDERR_FILE);
    BOOL is_started = CreateProcessW(wide(words.items[0]), wide(command_line(words)), NULL, NULL, TRUE,
                                     CREATE_NO_WINDOW, NULL, NULL, &start, &started);
    if (!is_started) fprintf(stderr, "musterd: cannot run %s: error %lu\n", words.items[0], GetLastError());
    CloseHandle(start.hStdInput), CloseHandle(start.hStdOutput), CloseHandle(start.hStdError);
    if (!is_started) return NULL;
    CloseHandle(started.hThread);
    Child *child = allocate(NULL, sizeof *child);
    *child = (Child){started.hProcess, input};
    return child;
}

Child *start_supervisor(void) {
    static wchar_t self[32768];
    GetModuleFileNameW(NULL, self, 32768);
    List words = {0};
    ADD(&words, encode(CP_UTF8, self), SUPERVISE_FLAG, SHARED_FOLDER);
    return start_command(words, STDOUT_FILE, false);
}

void send_order(Child *child, Order order) {
    WriteFile(child->input, &(char){(char)order}, 1, &(DWORD){0}, NULL);
}

bool wait_for_child(Child *child, int milliseconds, int *status) {
    DWORD code = 1;
    if (WaitForSingleObject(child->process, (DWORD)milliseconds) == WAIT_TIMEOUT) return false;
    GetExitCodeProcess(child->process, &code);
    CloseHandle(child->process), CloseHandle(child->input);
    *status = (int)code;
    return true;
}

void kill_child(Child *child) {
    TerminateProcess(child->process, 1);
}

#endif
