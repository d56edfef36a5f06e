// The launcher runs an ordinary program as a BOINC task. docs/design/launcher.md describes its parts.
//
// Text and paths are UTF-8, with / between folders. Memory is freed only where a loop would pile it up.
#pragma once

#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// In the client's slot folder, which is the launcher's working folder. model/launcher.py has the same names.
#define SETTINGS_FILE "musterd_settings"
#define CLIENT_FOLDER "musterd_files"   // the client copies inputs to it, and takes outputs from it
#define TASK_FOLDER "musterd_task"      // the program's working folder
#define SHARED_FOLDER "musterd_shared"  // between the launcher and its supervisor
#define STDOUT_FILE "musterd_stdout"
#define STDERR_FILE "stderr.txt"
#define OUTPUT_PREFIX "musterd_output_"
#define ARCHIVE_SUFFIX ".musterd.tar"
#define PROGRESS_FILE "fraction_done"
#define FLAG_PREFIX "--musterd-"
#define SUPERVISE_FLAG FLAG_PREFIX "supervise"

#define TICK_MS 100
#define PRINTF(position) __attribute__((format(printf, position, position + 1)))

// text.c

typedef struct {
    char **items;  // ends with NULL, unless there are none
    size_t count;
} List;

#define ADD(list, ...) add_all(list, (const char *[]){__VA_ARGS__, NULL})

void *allocate(void *old, size_t size);
PRINTF(1) char *format(const char *pattern, ...);
void add_all(List *list, const char *const *items);
void extend(List *list, List more);
List split(const char *text, char separator);
bool starts_with(const char *text, const char *start);
bool ends_with(const char *text, const char *end);
char *find_text(const char *bytes, size_t size, const char *text);
char *xml_text(const char *xml, const char *tag);
bool matches(const char *pattern, const char *name);

// files.c

char *read_tail(const char *path, size_t limit, size_t *size);
bool write_text(const char *path, const char *text);
bool copy_bytes(FILE *from, FILE *to, int64_t count);
bool copy_file(const char *from, const char *to);
void make_parents(const char *path);
bool remove_tree(const char *path);
char *follow_soft_link(const char *path);
List read_records(const char *path);
bool write_records(const char *path, List records);
List values_of(List records, const char *key);
char *value_of(List records, const char *key);

// task.c

typedef struct {
    char *name;  // a file, a folder with a last /, or a pattern
    bool optional, archive;
    int64_t limit;
} Output;

typedef struct {
    List settings;    // the version's, as KEY=VALUE
    List own_files;   // the version's program and further files
    char *init_data;  // the client's init_data.xml
    char *account_key;
    char *checkpoint;  // its path, or NULL
    List arguments;
    Output *outputs;
    size_t output_count;
    double walltime;
    bool in_cluster;
    int threads;
} Task;

extern Task task;

void read_task(List arguments);
List task_environment(void);

// folder.c

double prepare_folder(void);
void note_seconds(double seconds);
void note_end(void);
bool was_written(const char *path);

// archives.c

void unpack(const char *archive, const char *folder);
bool pack_file(FILE *archive, const char *name, const char *path);
bool end_archive(FILE *archive);

// outputs.c

void collect_outputs(void);

// client.c

typedef struct {
    double cpu_time, checkpoint_cpu_time, fraction_done, memory;
} Progress;

typedef enum { RUN = 'r', SUSPEND = 's', TERMINATE = 't', KILL = 'k', QUIT = 'q' } Order;

void meet_client(void);
Order clients_order(void);
void report(const Progress *progress);
_Noreturn void succeed(void);
_Noreturn PRINTF(2) void fail(int status, const char *reason, ...);
_Noreturn void leave(void);
_Noreturn PRINTF(1) void give_up(const char *reason, ...);

// supervisor.c

typedef enum { NOT_STARTED, RUNNING, ENDED, OUT_OF_MEMORY, INTERRUPTED } Phase;

typedef struct {
    Phase phase;
    int status;
    double cpu_time, memory, peak_memory;
} Usage;

int supervise(const char *shared_folder);
void read_usage(Usage *usage);

// container.c

typedef struct Child Child;

bool load_image(void);
Child *start_container(bool with_memory_limit);
void remove_container(void);
void remove_image(void);

// unix.c or windows.c: files

typedef enum { ABSENT, REGULAR, FOLDER, OTHER } Kind;

typedef struct {
    Kind kind;  // a link is OTHER
    int64_t size;
    int64_t modified;  // nanoseconds since 1970
} FileInfo;

typedef enum { READ, REPLACE, CREATE } Access;  // none follows a link, and CREATE needs a new name

FileInfo file_info(const char *path);
FILE *open_file(const char *path, Access access);
bool seek_file(FILE *file, int64_t position);
List list_folder(const char *path);
char *real_path(const char *path);
bool make_folder(const char *path);
bool remove_entry(const char *path, Kind kind);
bool rename_file(const char *from, const char *to);
bool link_file(const char *from, const char *to);
void give_full_access(const char *path);
void set_modified(const char *path, int64_t seconds);
char *name_from_client(const char *name);
char *name_for_client(const char *name);

// unix.c or windows.c: this process, its client and its children

List start_up(int argc, char **argv);
void open_stderr(void);
double seconds_now(void);
void sleep_ms(int milliseconds);
bool is_asked_to_stop(void);
bool lock_slot(void);
char *map_client_memory(void);
bool client_is_alive(void);
Child *start_supervisor(void);
Child *start_command(List words, const char *output, bool with_errors);
void send_order(Child *child, Order order);
bool wait_for_child(Child *child, int milliseconds, int *status);
void kill_child(Child *child);

// unix_tree.c or windows_tree.c: the program and all its descendants, for the supervisor

void start_tree(const char *folder, List words, List environment);
int next_order(int milliseconds);
void signal_tree(Order order);
bool program_has_ended(int *status);
bool was_shut_down(int status);
void measure_tree(Usage *usage);
void end_tree(void);
