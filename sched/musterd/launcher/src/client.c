// The BOINC client's side: its orders, the task's progress, and the ways in which a task ends.
#include "launcher.h"

#include <stdarg.h>

// The shared memory has channels of this size. A message is a non-zero byte, and then text.
#define CHANNEL_SIZE 1024
#define CONTROL_CHANNEL 0
#define STATUS_CHANNEL 5

#define FINISH_FILE "boinc_finish_called"
#define FAILURE_MARK "musterd: failed with status "
#define LOCK_SECONDS 35
// A client sends 63 KB of stderr, either end by its settings, and writes a byte above 127 as six.
#define STDERR_BYTES 60000

static char *memory;

void meet_client(void) {
    for (int ticks = 0; !lock_slot(); ticks++) {  // an earlier launcher may still be ending its program
        if (ticks > LOCK_SECONDS * 1000 / TICK_MS) {
            write_text("boinc_temporary_exit", "600\nAnother process is using the task's folder\n");
            exit(0);
        }
        sleep_ms(TICK_MS);
    }
    remove_tree(FINISH_FILE);
    memory = map_client_memory();
    if (!memory) give_up("cannot open the client's shared memory");
}

// RUN, SUSPEND or QUIT: the last that it has asked for.
Order clients_order(void) {
    static Order order = RUN;
    char *channel = memory + CONTROL_CHANNEL * CHANNEL_SIZE;
    if (order != QUIT && __atomic_load_n(channel, __ATOMIC_ACQUIRE)) {
        if (starts_with(channel + 1, "<suspend/>")) order = SUSPEND;
        if (starts_with(channel + 1, "<resume/>")) order = RUN;
        if (starts_with(channel + 1, "<quit/>") || starts_with(channel + 1, "<abort/>")) order = QUIT;
        __atomic_store_n(channel, 0, __ATOMIC_RELEASE);
    }
    if (is_asked_to_stop() || !client_is_alive()) order = QUIT;
    return order;
}

// An unread report is replaced, since the client takes the last one for the task's final CPU time.
void report(const Progress *progress) {
    char *channel = memory + STATUS_CHANNEL * CHANNEL_SIZE;
    if (__atomic_exchange_n(channel, 0, __ATOMIC_ACQ_REL)) sleep_ms(1);  // for a client that is reading it
    snprintf(channel + 1, CHANNEL_SIZE - 1,
             "<current_cpu_time>%.3f</current_cpu_time>\n<checkpoint_cpu_time>%.3f</checkpoint_cpu_time>\n"
             "<fraction_done>%.6f</fraction_done>\n<wss>%.0f</wss>\n",
             progress->cpu_time, progress->checkpoint_cpu_time, progress->fraction_done, progress->memory);
    __atomic_store_n(channel, 1, __ATOMIC_RELEASE);
}

// Leaves no more of stderr than the client will send whole, without the account key, and ends it with a line.
static bool end_stderr(const char *last_line) {
    size_t size = 0, start, sent = 0;
    fflush(stderr);
    char *text = read_tail(STDERR_FILE, 2 * STDERR_BYTES, &size);
    if (!text) text = format("%s", "");
    size_t length = 0;
    for (size_t i = 0; i < size; i++) {
        if (text[i]) text[length++] = text[i];  // the client would stop at a NUL
    }
    text[length] = 0;
    for (start = length; start && sent < STDERR_BYTES;) sent += text[--start] & 0x80 ? 6 : 1;
    if (!*last_line && strstr(text, FAILURE_MARK)) last_line = "musterd: that was the program's own text\n";
    bool needs_line_end = *last_line && length && text[length - 1] != '\n';
    text = format("%s%s%s", text, needs_line_end ? "\n" : "", last_line);
    for (char *key = text; *task.account_key && (key = strstr(key, task.account_key));) {
        for (size_t count = strlen(task.account_key); count--;) *key++ = '*';
    }
    return write_text(STDERR_FILE, text + start);
}

static _Noreturn void finish(const char *last_line) {
    exit(end_stderr(last_line) && write_text(FINISH_FILE, "0\n") ? 0 : 1);
}

void succeed(void) {
    finish("");
}

static char *one_line(const char *pattern, va_list values) {
    static char line[400];
    vsnprintf(line, sizeof line, pattern, values);
    for (char *at = line; *at; at++) {
        if ((unsigned char)*at < ' ') *at = '?';
    }
    return line;
}

// A failure of the job's own. The client would back off for minutes if it knew, so only the server is told.
void fail(int status, const char *reason, ...) {
    va_list values;
    va_start(values, reason);
    note_end();
    for (size_t i = 0; i < task.output_count; i++) {
        remove_tree(format(CLIENT_FOLDER "/" OUTPUT_PREFIX "%d", (int)i));
    }
    finish(format(FAILURE_MARK "%d: %s\n", status, one_line(reason, values)));
}

// Without a finish file, the client starts the task again later.
void leave(void) {
    end_stderr("");
    exit(0);
}

// A failure of this host's, after which its client should back off.
void give_up(const char *reason, ...) {
    va_list values;
    va_start(values, reason);
    end_stderr(format("musterd: %s\n", one_line(reason, values)));
    exit(1);
}
