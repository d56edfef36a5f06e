// The program's parent: a second process of the launcher, which for an image runs inside the container.
//
// It takes orders on its standard input, a byte each, and writes what the program has used to a file.
// When its input ends or falls silent, the launcher is gone, and it ends the program.
#include "launcher.h"

#define SILENT_TICKS (60 * 1000 / TICK_MS)  // not seconds, which also pass while the computer sleeps
#define USAGE_BYTES 128

static void write_usage(FILE *file, const Usage *usage) {
    char text[USAGE_BYTES];
    snprintf(text, sizeof text, "%d %11d %15.3f %19.0f %19.0f\n", (int)usage->phase, usage->status,
             usage->cpu_time, usage->memory, usage->peak_memory);
    rewind(file);
    fputs(text, file);
    fflush(file);
}

// Leaves `usage` as it is if there is nothing to read.
void read_usage(Usage *usage) {
    char *text = read_tail(SHARED_FOLDER "/usage", USAGE_BYTES, NULL);
    Usage found;
    int phase;
    if (text && sscanf(text, "%d %d %lf %lf %lf", &phase, &found.status, &found.cpu_time, &found.memory,
                       &found.peak_memory) == 5) {
        found.phase = (Phase)phase;
        *usage = found;
    }
    free(text);
}

// A container engine that runs without root may be unable to limit memory, and then carries on without.
static bool kernel_limits_memory(double limit) {
    const char *paths[] = {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"};
    double set = 0;
    for (int i = 0; i < 2; i++) {
        FILE *file = open_file(paths[i], READ);
        if (!file) continue;
        if (fscanf(file, "%lf", &set) != 1) set = 0;
        fclose(file);
    }
    return set > 0 && set < limit + (1 << 20);
}

static void measure(Usage *usage) {
    double before = usage->cpu_time;
    measure_tree(usage);
    if (usage->cpu_time < before) usage->cpu_time = before;  // a process ended while they were being listed
    if (usage->peak_memory < usage->memory) usage->peak_memory = usage->memory;
}

static Phase watch(FILE *file, Usage *usage, double memory_limit) {
    double measured_at = seconds_now();
    int last = RUN;
    for (int silent = 0; !program_has_ended(&usage->status);) {
        int order = next_order(TICK_MS);
        silent = order ? 0 : silent + 1;
        if (order == EOF || order == QUIT || silent > SILENT_TICKS || is_asked_to_stop()) return INTERRUPTED;
        if (order && order != last) signal_tree((Order)(last = order));
        if (seconds_now() - measured_at >= 1) {
            measured_at = seconds_now();
            measure(usage);
            write_usage(file, usage);
            if (memory_limit && usage->memory > memory_limit) return OUT_OF_MEMORY;
        }
    }
    return last != TERMINATE && last != KILL && was_shut_down(usage->status) ? INTERRUPTED : ENDED;
}

int supervise(const char *shared_folder) {
    List command = read_records(format("%s/command", shared_folder));
    FILE *file = open_file(format("%s/usage", shared_folder), REPLACE);
    if (!command.count || !file) {
        fprintf(stderr, "musterd: cannot use %s\n", shared_folder);
        return 1;
    }
    double memory_limit = atof(value_of(command, "memory"));
    Usage usage = {.phase = RUNNING};
    write_usage(file, &usage);
    start_tree(value_of(command, "folder"), values_of(command, "word"), values_of(command, "env"));
    usage.phase = watch(file, &usage, kernel_limits_memory(memory_limit) ? 0 : memory_limit);
    end_tree();
    measure(&usage);
    write_usage(file, &usage);
    return 0;
}
