#include "launcher.h"

#define LONGEST_RECORDS (1 << 22)

// The last `limit` bytes of a file and a NUL, or NULL. `size` may be NULL.
char *read_tail(const char *path, size_t limit, size_t *size) {
    int64_t total = file_info(path).size;
    FILE *file = open_file(path, READ);
    if (!file) return NULL;
    size_t count = total > (int64_t)limit ? limit : (size_t)total;
    char *content = allocate(NULL, count + 1);
    count = seek_file(file, total - (int64_t)count) ? fread(content, 1, count, file) : 0;
    fclose(file);
    content[count] = 0;
    if (size) *size = count;
    return content;
}

bool write_text(const char *path, const char *text) {
    FILE *file = open_file(path, REPLACE);
    if (!file) return false;
    bool written = fputs(text, file) >= 0;
    return !fclose(file) && written;
}

bool copy_bytes(FILE *from, FILE *to, int64_t count) {
    static char buffer[1 << 16];
    while (count > 0) {
        size_t part = count < (int64_t)sizeof buffer ? (size_t)count : sizeof buffer;
        if (fread(buffer, 1, part, from) != part || fwrite(buffer, 1, part, to) != part) return false;
        count -= (int64_t)part;
    }
    return true;
}

bool copy_file(const char *from, const char *to) {
    FILE *source = open_file(from, READ), *copy = open_file(to, CREATE);
    bool copied = source && copy && copy_bytes(source, copy, file_info(from).size);
    if (source) fclose(source);
    return copy && !fclose(copy) && copied;
}

void make_parents(const char *path) {
    char *parent = format("%s", path);
    for (char *slash = parent; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        make_folder(parent);
        *slash = '/';
    }
    free(parent);
}

// Follows no link.
bool remove_tree(const char *path) {
    Kind kind = file_info(path).kind;
    if (kind == FOLDER) {
        give_full_access(path);
        List names = list_folder(path);
        for (size_t i = 0; i < names.count; i++) {
            char *inner = format("%s/%s", path, names.items[i]);
            remove_tree(inner);
            free(inner);
        }
    }
    return kind == ABSENT || remove_entry(path, kind);
}

// For a file that it does not copy, the client leaves a small one that holds its path, or a real link.
char *follow_soft_link(const char *path) {
    if (file_info(path).kind == OTHER && real_path(path)) return real_path(path);
    char *content = read_tail(path, 4096, NULL);
    return content && starts_with(content, "<soft_link>") ? xml_text(content, "soft_link") : (char *)path;
}

// A record is KEY=VALUE and a NUL, so a value needs no quoting.
List read_records(const char *path) {
    List records = {0};
    size_t size = 0;
    char *content = read_tail(path, LONGEST_RECORDS, &size);
    for (size_t at = 0; at < size; at += strlen(content + at) + 1) ADD(&records, content + at);
    return records;
}

bool write_records(const char *path, List records) {
    FILE *file = open_file(path, CREATE);
    if (!file) return false;
    for (size_t i = 0; i < records.count; i++) fwrite(records.items[i], strlen(records.items[i]) + 1, 1, file);
    bool written = !ferror(file);
    return !fclose(file) && written;
}

List values_of(List records, const char *key) {
    List values = {0};
    for (size_t i = 0; i < records.count; i++) {
        const char *record = records.items[i];
        if (starts_with(record, key) && record[strlen(key)] == '=') ADD(&values, record + strlen(key) + 1);
    }
    return values;
}

// The first, or NULL.
char *value_of(List records, const char *key) {
    List values = values_of(records, key);
    return values.count ? values.items[0] : NULL;
}
