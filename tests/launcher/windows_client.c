// Starts the launcher as the Windows client does. The shared memory is backed by a file, so a test can use it.
#include <stdio.h>
#include <windows.h>

int main(void) {
    static char line[32768];
    fread(line, 1, sizeof line - 1, fopen("../command_line", "rb"));
    HANDLE file = CreateFileA("boinc_mmap_file", GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE,
                              NULL, OPEN_EXISTING, 0, NULL);
    char name[64];
    snprintf(name, sizeof name, "shm_boinc_%lu", GetCurrentProcessId());
    if (!CreateFileMappingA(file, NULL, PAGE_READWRITE, 0, 8192, name)) return 100;

    FILE *init_data = fopen("init_data.xml", "a");
    fprintf(init_data, "<comm_obj_name>%s</comm_obj_name>\n", name + 4);
    fprintf(init_data, "<client_pid>%lu</client_pid>\n", GetCurrentProcessId());
    fclose(init_data);

    STARTUPINFOA start = {.cb = sizeof start};
    PROCESS_INFORMATION launcher;
    DWORD flags = CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW | IDLE_PRIORITY_CLASS, status;
    if (!CreateProcessA("..\\launcher.exe", line, NULL, NULL, FALSE, flags, NULL, NULL, &start, &launcher)) return 101;
    WaitForSingleObject(launcher.hProcess, INFINITE);
    GetExitCodeProcess(launcher.hProcess, &status);
    return (int)status;
}
