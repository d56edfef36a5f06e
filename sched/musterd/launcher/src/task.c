// What to run: from the version's settings, the client's init_data.xml and the job's arguments.
#include "launcher.h"

#define SHORTEST_KEY 16  // a shorter one could be in an output by chance

Task task = {.init_data = "", .account_key = ""};

static const char *const THREAD_VARIABLES[] = {
    "MUSTERD_THREADS",     "OMP_NUM_THREADS",   "OPENBLAS_NUM_THREADS",   "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "RAYON_NUM_THREADS",
    "JULIA_NUM_THREADS",   "GOMAXPROCS",        NULL,
};

static char *unquote(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++) {
        if (*from == '%' && from[1] && from[2]) {
            *to++ = (char)strtol((char[]){from[1], from[2], 0}, NULL, 16);
            from += 2;
        } else {
            *to++ = *from;
        }
    }
    *to = 0;
    return text;
}

// Each is [o][a][LIMIT]:NAME, for optional and archive. Without a limit, that of the one before holds.
static void read_outputs(const char *text) {
    List entries = split(text, ',');
    task.outputs = allocate(NULL, (entries.count + 1) * sizeof(Output));
    task.output_count = entries.count;
    int64_t limit = 0;
    for (size_t i = 0; i < entries.count; i++) {
        char *at = entries.items[i];
        bool optional = *at == 'o';
        bool archive = *(at += optional) == 'a';
        if (*(at += archive) != ':') limit = strtoll(at, &at, 10);
        if (*at != ':') give_up("cannot read the list of outputs");
        task.outputs[i] = (Output){unquote(at + 1), optional, archive, limit};
    }
}

static void read_flags(List flags) {
    const char *value;
    if ((value = value_of(flags, "outputs"))) read_outputs(value);
    if ((value = value_of(flags, "threads"))) task.threads = atoi(value);
    if ((value = value_of(flags, "time-limit"))) task.walltime = atof(value);
    if ((value = value_of(flags, "walltime"))) task.walltime = atof(value), task.in_cluster = true;
}

void read_task(List arguments) {
    char *init_data = read_tail("init_data.xml", 1 << 22, NULL);
    if (!init_data) give_up("there is no init_data.xml: a BOINC client, or `musterd app try`, starts this");
    // The project's preferences come first, and may hold elements of any name.
    char *after_preferences = strstr(init_data, "</project_preferences>");
    task.init_data = after_preferences ? after_preferences : init_data;
    char *key = xml_text(task.init_data, "authenticator");
    if (strlen(key) >= SHORTEST_KEY) task.account_key = key;
    task.threads = (int)(atof(xml_text(task.init_data, "ncpus")) + 0.01);

    task.settings = read_records(SETTINGS_FILE);
    if (!task.settings.count) give_up("cannot read " SETTINGS_FILE);
    task.own_files = values_of(task.settings, "program");
    extend(&task.own_files, values_of(task.settings, "file"));
    const char *checkpoint = value_of(task.settings, "checkpoint");
    if (checkpoint) task.checkpoint = format(TASK_FOLDER "/%s", checkpoint);

    List flags = {0};
    for (size_t i = 0; i < arguments.count; i++) {
        const char *word = arguments.items[i];
        if (!task.arguments.count && starts_with(word, FLAG_PREFIX)) {
            ADD(&flags, word + strlen(FLAG_PREFIX));
        } else {
            ADD(&task.arguments, word);
        }
    }
    read_flags(flags);
}

static void add_gpu(List *variables) {
    const char *type = xml_text(task.init_data, "gpu_type");
    int number = atoi(xml_text(task.init_data, "gpu_device_num"));
    if (!*type || number < 0) return;
    ADD(variables, format("MUSTERD_GPU=%d", number));
    if (!strcmp(type, "NVIDIA")) ADD(variables, format("CUDA_VISIBLE_DEVICES=%d", number));
    if (!strcmp(type, "ATI")) {
        ADD(variables, format("HIP_VISIBLE_DEVICES=%d", number), format("GPU_DEVICE_ORDINAL=%d", number));
    }
    if (!strcmp(type, "intel_gpu")) ADD(variables, format("ZE_AFFINITY_MASK=%d", number));
}

// As NAME=VALUE. Of two with one name, the later holds.
List task_environment(void) {
    List variables = {0};
    for (const char *const *name = THREAD_VARIABLES; *name; name++) {
        ADD(&variables, format("%s=%d", *name, task.threads > 1 ? task.threads : 1));
    }
    add_gpu(&variables);
    extend(&variables, values_of(task.settings, "env"));
    return variables;
}
