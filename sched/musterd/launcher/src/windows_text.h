#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

wchar_t *wide(const char *text);
char *command_line(List words);
