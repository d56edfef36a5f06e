// A program for the launcher to run, which does what its first argument says. It also stands in for WSL.
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <windows.h>

static void print_words(FILE *file, wchar_t **words) {
    for (char text[4096]; *words; words++) {
        WideCharToMultiByte(CP_UTF8, 0, *words, -1, text, sizeof text, NULL, NULL);
        fprintf(file, "[%s]", text);
    }
    fputc('\n', file);
}

static HANDLE start_self(const wchar_t *mode) {
    wchar_t self[1024], line[64] = L"self ";
    GetModuleFileNameW(NULL, self, 1024);
    PROCESS_INFORMATION started;
    CreateProcessW(self, wcscat(line, mode), NULL, NULL, FALSE, 0, NULL, NULL,
                   &(STARTUPINFOW){.cb = sizeof(STARTUPINFOW)}, &started);
    return started.hProcess;
}

int main(void) {
    int count;
    wchar_t **words = CommandLineToArgvW(GetCommandLineW(), &count), *mode = words[1];
    _setmode(1, _O_BINARY);
    if (wcsstr(words[0], L"\\wsl")) {
        print_words(fopen("../engine.log", "ab"), words + 1);
        puts("/mnt/c/a slot");
        return count > 2 && !wcscmp(words[count - 2], L"inspect");
    }
    if (!wcscmp(mode, L"print")) print_words(stdout, words + 2);
    if (!wcscmp(mode, L"env")) print_words(stdout, (wchar_t *[]){_wgetenv(words[2]), _wgetenv(words[3]), NULL});
    if (!wcscmp(mode, L"copy")) return !CopyFileW(words[2], words[3], TRUE);
    if (!wcscmp(mode, L"exit")) return fputs("oops\n", stderr), _wtoi(words[2]);
    if (!wcscmp(mode, L"crash")) RaiseException(EXCEPTION_ACCESS_VIOLATION, EXCEPTION_NONCONTINUABLE, 0, NULL);
    if (!wcscmp(mode, L"parent")) start_self(L"beat");
    if (!wcscmp(mode, L"orphan")) {
        WaitForSingleObject(start_self(L"parent"), INFINITE);
        while (GetFileAttributesA("go") == INVALID_FILE_ATTRIBUTES) Sleep(20);
    }
    if (!wcscmp(mode, L"beat")) {
        for (FILE *file = fopen("beats", "wb");; Sleep(20)) fputc('.', file), fflush(file);
    }
    return 0;
}
