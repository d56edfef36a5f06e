// Starts the program, and stands between it and the client until it ends.
#include "launcher.h"

#define GRACE_SECONDS 5   // between asking a program to end and killing it
#define LONGEST_STEP 10   // a longer one means that the computer has slept
#define WALLTIME_STATUS 124
#define KILLED_STATUS 137
#define CONTAINER_ATTEMPTS 3

typedef struct {
    Usage usage;
    Progress progress;
    double earlier_cpu_time, seconds;
    int64_t progress_date, checkpoint_date;
    bool timed_out;
} Run;

// The file's last word is a fraction or a percentage, perhaps with a decimal comma or in UTF-16.
static double read_fraction(void) {
    size_t size = 0, length = 0;
    char *text = read_tail(TASK_FOLDER "/" PROGRESS_FILE, 128, &size), *end;
    if (!text) return 0;
    for (size_t i = 0; i < size; i++) {
        if (text[i] && !(text[i] & 0x80)) text[length++] = text[i] == ',' ? '.' : text[i];
    }
    while (length && text[length - 1] <= ' ') length--;
    text[length] = 0;
    bool is_percentage = length && text[length - 1] == '%';
    while (length && (text[length - 1] == '%' || text[length - 1] == ' ')) length--;
    while (length && text[length - 1] > ' ') length--;
    double fraction = strtod(text + length, &end) / (is_percentage ? 100 : 1);
    free(text);
    return fraction > 0 && fraction <= 1 ? fraction : 0;
}

static bool has_changed(const char *path, int64_t *date) {
    int64_t before = *date;
    *date = file_info(path).modified;
    return *date && *date != before;
}

static void report_progress(Run *run) {
    Progress *progress = &run->progress;
    read_usage(&run->usage);
    progress->cpu_time = run->earlier_cpu_time + run->usage.cpu_time;
    progress->memory = run->usage.memory;
    if (has_changed(TASK_FOLDER "/" PROGRESS_FILE, &run->progress_date)) {
        double fraction = read_fraction();
        if (fraction) progress->fraction_done = fraction;
        else run->progress_date = 0;  // it may be half written
    }
    if (task.checkpoint && has_changed(task.checkpoint, &run->checkpoint_date)) {
        // The client sees a checkpoint in a change of this figure.
        double least = progress->checkpoint_cpu_time + 0.001;
        progress->checkpoint_cpu_time = progress->cpu_time > least ? progress->cpu_time : least;
    }
    if (task.checkpoint && task.walltime) note_seconds(run->seconds);
    report(progress);
}

// A volunteer may suspend a task, or the whole computer, and that time is not the job's.
static Order with_walltime(Run *run, Order order, double step) {
    if (run->usage.phase != RUNNING) return order;
    if (task.in_cluster || run->timed_out || (order == RUN && step < LONGEST_STEP)) run->seconds += step;
    if (!task.walltime || run->seconds <= task.walltime) return order;
    run->timed_out = true;
    return order == QUIT || run->seconds > task.walltime + GRACE_SECONDS ? KILL : TERMINATE;
}

// Returns the status of the supervisor, or of the engine that ran it.
static int follow(Run *run, Child *supervisor) {
    double before = seconds_now(), reported_at = before, quit_at = 0;
    Order last = RUN;
    int status;
    while (!wait_for_child(supervisor, TICK_MS, &status)) {
        double now = seconds_now();
        if (run->usage.phase == NOT_STARTED) read_usage(&run->usage);
        Order order = with_walltime(run, clients_order(), now - before);
        before = now;
        bool is_due = now - reported_at >= 1;
        if (order != last || is_due) send_order(supervisor, last = order);
        if (is_due) reported_at = now, report_progress(run);
        if (!quit_at && (order == QUIT || order == KILL)) quit_at = now;
        if (quit_at && now - quit_at > 2 * GRACE_SECONDS) kill_child(supervisor);
    }
    report_progress(run);
    return status;
}

static void write_command(bool in_container) {
    List records = {0}, environment = task_environment(), words = values_of(task.settings, "word");
    if (!in_container) ADD(&words, format("./%s", value_of(task.settings, "program")));
    extend(&words, task.arguments);
    ADD(&records, in_container ? "folder=/task" : "folder=" TASK_FOLDER);
    ADD(&records, format("memory=%s", in_container ? xml_text(task.init_data, "rsc_memory_bound") : "0"));
    for (size_t i = 0; i < words.count; i++) ADD(&records, format("word=%s", words.items[i]));
    for (size_t i = 0; i < environment.count; i++) ADD(&records, format("env=%s", environment.items[i]));
    if (!remove_tree(SHARED_FOLDER) || !make_folder(SHARED_FOLDER) ||
        !write_records(SHARED_FOLDER "/command", records)) {
        give_up("cannot write to " SHARED_FOLDER);
    }
}

static int run_on_host(Run *run) {
    write_command(false);
    Child *supervisor = start_supervisor();
    return supervisor ? follow(run, supervisor) : 1;
}

// Another task may remove the image just after it is loaded. And an engine may refuse to limit memory,
// so the last attempt leaves that to the supervisor.
static int run_in_container(Run *run) {
    int status = 1;
    for (int attempt = 1; attempt <= CONTAINER_ATTEMPTS && run->usage.phase == NOT_STARTED; attempt++) {
        if (!load_image() || clients_order() == QUIT) continue;
        write_command(true);
        Child *engine = start_container(attempt < CONTAINER_ATTEMPTS);
        if (engine) status = follow(run, engine);
        if (status) remove_container();
    }
    remove_image();
    return status;
}

static _Noreturn void end_task(const Run *run, int supervisors_status, bool in_container) {
    Phase phase = run->usage.phase;
    int status = phase == ENDED ? run->usage.status : supervisors_status;
    if (run->timed_out) {
        fail(task.in_cluster ? status : WALLTIME_STATUS, "it ran past its walltime of %.0f s", task.walltime);
    }
    // A computer that shuts down signals the program too, which may then save its state and exit with 0.
    if (phase == INTERRUPTED || is_asked_to_stop() || (clients_order() == QUIT && (phase != ENDED || status))) leave();
    if (phase == NOT_STARTED) give_up("cannot start the %s", in_container ? "container" : "program");
    if (phase == OUT_OF_MEMORY || (in_container && status == KILLED_STATUS)) {
        fail(KILLED_STATUS, "its program was killed, as it is when it needs more than its %.0f MB of memory",
             atof(xml_text(task.init_data, "rsc_memory_bound")) / (1 << 20));
    }
    if (phase != ENDED) give_up("the program's supervisor ended with status %d", status);
    if (status) fail(status, "its program exited with status %d", status);
    note_end();
    collect_outputs();
    succeed();
}

int main(int argc, char **argv) {
    List arguments = start_up(argc, argv);
    if (arguments.count == 2 && !strcmp(arguments.items[0], SUPERVISE_FLAG)) return supervise(arguments.items[1]);
    open_stderr();
    read_task(arguments);
    meet_client();

    Run run = {.seconds = prepare_folder(), .earlier_cpu_time = atof(xml_text(task.init_data, "wu_cpu_time"))};
    run.progress.checkpoint_cpu_time = run.earlier_cpu_time;
    if (task.checkpoint) run.checkpoint_date = file_info(task.checkpoint).modified;
    bool in_container = value_of(task.settings, "image");
    int status = in_container ? run_in_container(&run) : run_on_host(&run);
    end_task(&run, status, in_container);
}
