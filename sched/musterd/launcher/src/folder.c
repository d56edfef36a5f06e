// Fills the program's folder. At every start the client copies in the task's files anew, as they were sent.
#include "launcher.h"

// It holds the seconds that the program has run for, from its first start until its end.
#define SECONDS_FILE "musterd_seconds"
// Inputs that `was_written` is asked about get this date.
#define INPUT_DATE 946782240

bool was_written(const char *path) {
    FileInfo info = file_info(path);
    return info.kind != ABSENT && info.modified / 1000000000 != INPUT_DATE;
}

void note_seconds(double seconds) {
    char text[32];
    snprintf(text, sizeof text, "%.1f\n", seconds);
    write_text(SECONDS_FILE, text);
}

void note_end(void) {
    remove_tree(SECONDS_FILE);
}

// Inputs are not signed, so none may take the place of a file of the version.
static void move(const char *from, const char *to) {
    if (file_info(to).kind != ABSENT) fail(0, "two of its files are named %s", to + sizeof TASK_FOLDER);
    make_parents(to);
    if (!rename_file(from, to)) give_up("cannot move %s to %s", from, to);
}

static void move_inputs(const char *from, const char *to) {
    List names = list_folder(from);
    for (size_t i = 0; i < names.count; i++) {
        char *source = format("%s/%s", from, names.items[i]);
        char *target = format("%s/%s", to, name_from_client(names.items[i]));
        if (file_info(source).kind == FOLDER) {
            move_inputs(source, target);
        } else if (starts_with(source, CLIENT_FOLDER "/" OUTPUT_PREFIX)) {
            continue;  // of an earlier run, whose end the client has missed
        } else if (ends_with(source, ARCHIVE_SUFFIX)) {
            unpack(source, to);
        } else {
            move(source, target);
        }
    }
}

static void fill_folder(List own_files) {
    note_end();
    if (!remove_tree(TASK_FOLDER) || !remove_tree(STDOUT_FILE) || !make_folder(TASK_FOLDER)) {
        give_up("cannot make an empty " TASK_FOLDER);
    }
    write_text(STDERR_FILE, "");
    for (size_t i = 0; i < own_files.count; i++) {
        move(name_for_client(own_files.items[i]), format(TASK_FOLDER "/%s", own_files.items[i]));
    }
    const char *program = value_of(task.settings, "program");
    if (program) give_full_access(format(TASK_FOLDER "/%s", program));
    move_inputs(CLIENT_FOLDER, TASK_FOLDER);
    List dated = {0};
    ADD(&dated, TASK_FOLDER "/stdout", TASK_FOLDER "/stdout.txt", task.checkpoint);
    for (size_t i = 0; i < dated.count; i++) set_modified(dated.items[i], INPUT_DATE);
    note_seconds(0);
}

// Keeps the folder of a program that has written its checkpoint. Returns the seconds that it has run for.
double prepare_folder(void) {
    remove_tree("boinc_setup_complete");  // or a newer client would copy nothing at the next start
    List own_files = task.own_files;
    const char *seconds = read_tail(SECONDS_FILE, 32, NULL);
    bool resumes = seconds && task.checkpoint && was_written(task.checkpoint);
    if (resumes) {
        for (size_t i = 0; i < own_files.count; i++) remove_tree(name_for_client(own_files.items[i]));
    } else {
        fill_folder(own_files);
    }
    if (!remove_tree(CLIENT_FOLDER) || !make_folder(CLIENT_FOLDER)) give_up("cannot empty " CLIENT_FOLDER);
    return resumes ? atof(seconds) : 0;
}
