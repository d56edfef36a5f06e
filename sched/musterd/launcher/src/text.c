#include "launcher.h"

#include <stdarg.h>

void *allocate(void *old, size_t size) {
    void *memory = realloc(old, size);
    if (!memory) {
        fputs("musterd: out of memory\n", stderr);
        exit(1);
    }
    return memory;
}

char *format(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    size_t size = (size_t)vsnprintf(NULL, 0, pattern, values) + 1;
    va_end(values);
    char *text = allocate(NULL, size);
    va_start(values, pattern);
    vsnprintf(text, size, pattern, values);
    va_end(values);
    return text;
}

void add_all(List *list, const char *const *items) {
    for (; items && *items; items++) {
        list->items = allocate(list->items, (list->count + 2) * sizeof(char *));
        list->items[list->count++] = (char *)*items;
        list->items[list->count] = NULL;
    }
}

void extend(List *list, List more) {
    add_all(list, (const char *const *)more.items);
}

// Leaves out empty parts.
List split(const char *text, char separator) {
    List parts = {0};
    while (*text) {
        const char *end = strchr(text, separator);
        size_t length = end ? (size_t)(end - text) : strlen(text);
        if (length) ADD(&parts, format("%.*s", (int)length, text));
        text += length + (end != NULL);
    }
    return parts;
}

bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

char *find_text(const char *bytes, size_t size, const char *text) {
    size_t length = strlen(text);
    for (const char *end = bytes + size; (size_t)(end - bytes) >= length; bytes++) {
        bytes = memchr(bytes, text[0], (size_t)(end - bytes) - length + 1);
        if (!bytes || !memcmp(bytes, text, length)) return (char *)bytes;
    }
    return NULL;
}

// The content of the first such element, or "".
char *xml_text(const char *xml, const char *tag) {
    char *opening = format("<%s>", tag);
    const char *start = strstr(xml, opening);
    const char *end = start ? strstr(start += strlen(opening), format("</%s>", tag)) : NULL;
    return format("%.*s", end ? (int)(end - start) : 0, end ? start : "");
}

// * stands for any characters, and ? for one.
bool matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *retry = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = name;
        } else if (*pattern == '?') {
            pattern++;
            do name++;
            while ((*name & 0xc0) == 0x80);
        } else if (*pattern == *name) {
            pattern++, name++;
        } else if (after_star) {
            pattern = after_star;
            do name = ++retry;
            while ((*name & 0xc0) == 0x80);
        } else {
            return false;
        }
    }
    return !pattern[strspn(pattern, "*")];
}
