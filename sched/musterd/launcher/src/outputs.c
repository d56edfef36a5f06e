// Checks the program's outputs, and puts them where the client takes them. It sees no other file.
#include "launcher.h"

// As in model/archives.py.
#define MAX_FILES 100000
#define MAX_NAME_BYTES 1000

typedef struct {
    const Output *output;
    FILE *file;
    size_t count;
    int64_t size;
    bool found;
} Archive;

static const char *task_folder;  // its real path, with a last /

static bool holds_account_key(const char *path) {
    static char buffer[1 << 16];
    size_t kept = 0, overlap = strlen(task.account_key) - 1;
    FILE *file = *task.account_key ? open_file(path, READ) : NULL;
    if (!file) return false;
    bool found = false;
    for (size_t count; !found && (count = fread(buffer + kept, 1, sizeof buffer - kept, file));) {
        found = find_text(buffer, count += kept, task.account_key);
        kept = count < overlap ? count : overlap;
        memmove(buffer, buffer + count - kept, kept);
    }
    fclose(file);
    return found;
}

// The plain file that a name leads to, or NULL if there is none. A container could link to any of the host's.
static char *resolve(const char *name) {
    char *given = format(TASK_FOLDER "/%s", name), *path = real_path(given);
    free(given);
    if (!path) return NULL;
    if (!starts_with(path, task_folder)) fail(0, "its output %s is a link that leaves the task's folder", name);
    if (file_info(path).kind != REGULAR) fail(0, "its output %s is not a plain file", name);
    return path;
}

static void check(const Output *output, const char *name, const char *path, int64_t size) {
    if (size > output->limit) {
        fail(0, "its output %s has more than the limit of %.0f bytes", output->name, (double)output->limit);
    }
    if (holds_account_key(path)) fail(0, "its output %s holds the volunteer's account key", name);
}

static int by_name(const void *one, const void *other) {
    return strcmp(*(char *const *)one, *(char *const *)other);
}

// The version's files differ between platforms, and so would the results that held them.
static bool is_no_result(const char *name) {
    for (size_t i = 0; i < task.own_files.count; i++) {
        if (!strcmp(name, task.own_files.items[i])) return true;
    }
    return !strcmp(name, PROGRESS_FILE);
}

static void add_file(Archive *archive, const char *name) {
    char *path = is_no_result(name) ? NULL : resolve(name);
    if (!path) return;
    if (++archive->count > MAX_FILES) {
        fail(0, "its output %s has more than %d files", archive->output->name, MAX_FILES);
    }
    check(archive->output, name, path, archive->size += file_info(path).size);
    if (!pack_file(archive->file, name, path)) give_up("cannot pack %s", name);
    archive->found = true;
    free(path);
}

// Adds what the rest of a pattern, a part for each level, matches in `folder`. Past its end, that is everything.
static void add_matches(Archive *archive, const char *folder, char **pattern) {
    List names = list_folder(format(TASK_FOLDER "/%s", folder));
    if (names.count) qsort(names.items, names.count, sizeof(char *), by_name);
    for (size_t i = 0; i < names.count; i++) {
        const char *entry = names.items[i];
        if (*pattern && (!matches(*pattern, entry) || (*entry == '.' && **pattern != '.'))) continue;
        char **rest = *pattern ? pattern + 1 : pattern;
        char *name = format("%s%s", folder, entry), *path = format(TASK_FOLDER "/%s", name);
        if (strlen(name) > MAX_NAME_BYTES) fail(0, "its output %.100s... has too long a name", name);
        if (file_info(path).kind == FOLDER) {
            archive->found |= !*rest;
            add_matches(archive, format("%s/", name), rest);
        } else if (!*rest && !(*pattern && ends_with(archive->output->name, "/"))) {
            add_file(archive, name);
        }
        free(name), free(path);
    }
}

static bool collect_archive(const Output *output, const char *target) {
    Archive archive = {.output = output, .file = open_file(target, CREATE)};
    if (!archive.file) give_up("cannot make %s", target);
    add_matches(&archive, "", split(output->name, '/').items);
    if (!end_archive(archive.file)) give_up("cannot write %s", target);
    check(output, output->name, target, file_info(target).size);
    if (!archive.found) remove_tree(target);
    return archive.found;
}

// The launcher's own files stand in for those of these names that the program has not written.
static const char *find_file(const char *name) {
    const char *given = format(TASK_FOLDER "/%s", name);
    if (!was_written(given)) {
        if (!strcmp(name, "stdout") || !strcmp(name, "stdout.txt")) return STDOUT_FILE;
        if (!strcmp(name, STDERR_FILE)) return STDERR_FILE;
    }
    if (task.in_cluster && !strcmp(name, "musterd_status")) return write_text(name, "exit 0\n") ? name : NULL;
    if (file_info(given).kind == FOLDER) fail(0, "its output %s is a folder, so name it %s/", name, name);
    return resolve(name);
}

static bool collect_file(const Output *output, const char *target) {
    const char *path = find_file(output->name);
    if (!path) return false;
    FILE *file = open_file(path, READ);
    if (!file) fail(0, "its output %s cannot be read", output->name);
    fclose(file);
    check(output, output->name, path, file_info(path).size);
    bool linked = strcmp(path, STDERR_FILE) && link_file(path, target);  // that one is yet to be cut short
    if (!linked && !copy_file(path, target)) give_up("cannot copy %s", path);
    return true;
}

void collect_outputs(void) {
    const char *folder = real_path(".");
    if (!folder) give_up("cannot find the slot's folder");
    task_folder = format("%s/" TASK_FOLDER "/", folder);
    for (size_t i = 0; i < task.output_count; i++) {
        const Output *output = &task.outputs[i];
        const char *target = format(CLIENT_FOLDER "/" OUTPUT_PREFIX "%d", (int)i);
        bool found = output->archive ? collect_archive(output, target) : collect_file(output, target);
        if (!found && !output->optional) fail(0, "its output %s is missing", output->name);
    }
}
