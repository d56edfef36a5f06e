// Runs the supervisor in a container of the version's image, with Podman, Docker or Windows' wslc.
#include "launcher.h"

#ifndef _WIN32
#include <unistd.h>
#endif

#define ENGINE_OUTPUT "musterd_engine"
#define ENGINE_OUTPUT_BYTES 32000  // for all that `docker info` says
#define PODMAN_TYPE "2"
#define CLEAN_UP_SECONDS 20  // a client kills a task that takes a minute to quit

static struct {
    List command;
    enum { PODMAN, DOCKER, WSLC } kind;
    const char *slot;  // the slot folder's path, as the engine sees it
    const char *container;
} engine;

static const char *output;  // of the last command

// Whether it succeeded. Without a time limit, it runs until the client wants the task to quit.
static bool run(List words, double seconds) {
    remove_tree(ENGINE_OUTPUT);
    Child *child = start_command(words, ENGINE_OUTPUT, true);
    int status = 1;
    for (double start = seconds_now(); child && !wait_for_child(child, TICK_MS, &status);) {
        bool quits = clients_order() == QUIT;
        if (seconds ? seconds_now() - start > seconds : quits) kill_child(child);
    }
    if (!(output = read_tail(ENGINE_OUTPUT, ENGINE_OUTPUT_BYTES, NULL))) output = "";
    return status == 0;
}

static List engine_words(const char *const *words) {
    List all = {0};
    extend(&all, engine.command);
    add_all(&all, words);
    return all;
}

#define ENGINE(...) engine_words((const char *[]){__VA_ARGS__, NULL})

#ifdef _WIN32

// The client's own distribution if it has one, and otherwise the first that may run containers.
static const char *find_distribution(void) {
    const char *chosen = NULL;
    for (const char *at = task.init_data; (at = strstr(at, "<distro>")); at++) {
        const char *one = xml_text(at, "distro");
        if (!*xml_text(one, "docker_version") || strstr(one, "<disallowed/>")) continue;
        if (!chosen || !strcmp(xml_text(one, "distro_name"), "boinc-buda-runner")) chosen = one;
    }
    return chosen;
}

static void find_engine(void) {
    if (strstr(task.init_data, "<use_wslc/>") || atoi(xml_text(task.init_data, "use_wslc"))) {
        engine.kind = WSLC;
        engine.slot = real_path(".");
        ADD(&engine.command, format("%s\\WSL\\wslc.exe", getenv("ProgramFiles")));
        return;
    }
    const char *distribution = find_distribution();
    if (!distribution) give_up("the client names no WSL distribution with Podman or Docker");
    const char *name = xml_text(distribution, "distro_name");
    engine.kind = strcmp(xml_text(distribution, "docker_type"), PODMAN_TYPE) ? DOCKER : PODMAN;
    ADD(&engine.command, format("%s\\System32\\wsl.exe", getenv("SystemRoot")), "-d", name);
    // The user with which the client has found the engine working.
    bool is_early = !strcmp(name, "boinc-buda-runner") && atoi(xml_text(distribution, "distro_version")) < 4;
    if (engine.kind == PODMAN && !is_early) ADD(&engine.command, "-u", "root");
    ADD(&engine.command, "--exec");
    bool answered = run(ENGINE("pwd"), 0);
    List lines = split(output, '\n');  // warnings come first
    if (clients_order() == QUIT) leave();
    if (!answered || !lines.count) give_up("the WSL distribution %s does not start", name);
    engine.slot = lines.items[lines.count - 1];
    ADD(&engine.command, engine.kind == PODMAN ? "podman" : "docker");
}

static const char *container_user(void) {
    return "0:0";
}

#else

static const char *find_program(const char *name) {
    const char *path = getenv("PATH");  // on macOS, the client's has only the system's folders
    List folders = split(format("%s:/usr/local/bin:/opt/podman/bin:/opt/homebrew/bin", path ? path : ""), ':');
    for (size_t i = 0; i < folders.count; i++) {
        const char *program = format("%s/%s", folders.items[i], name);
        if (!access(program, X_OK)) return program;
    }
    return NULL;
}

static void find_engine(void) {
    const char *type = xml_text(task.init_data, "docker_type");
    engine.kind = (*type ? !strcmp(type, PODMAN_TYPE) : find_program("podman") != NULL) ? PODMAN : DOCKER;
    engine.slot = real_path(".");
    const char *program = find_program(engine.kind == PODMAN ? "podman" : "docker");
    if (!program) give_up("this host has neither Podman nor Docker");
#ifdef __APPLE__
    const char *helper = "/Library/Application Support/BOINC Data/Run_Podman";  // which has the client's machine
    if (*type && engine.kind == PODMAN && !access(helper, X_OK)) ADD(&engine.command, helper);
#endif
    ADD(&engine.command, program);
}

// The one who is this user outside the container, so that the client can take and delete the files.
static const char *container_user(void) {
    if (engine.kind == PODMAN) return "0:0";
    bool is_rootless = run(ENGINE("info"), 0) && (strstr(output, " rootless\n") || strstr(output, "rootless: true"));
    return is_rootless ? "0:0" : format("%d:%d", (int)getuid(), (int)getgid());
}

#endif

// Named after the slot, so that the next task there removes one that a power cut has left.
static const char *container_name(void) {
    uint32_t hash = 2166136261u;
    for (const char *at = engine.slot; *at; at++) hash = (hash ^ (unsigned char)*at) * 16777619u;
    return format("musterd-%08x", (unsigned)hash);
}

void remove_container(void) {
    run(ENGINE("container", "rm", "--force", engine.container), CLEAN_UP_SECONDS);
}

// The engine refuses while another task's container uses the image. The last task removes it.
void remove_image(void) {
    run(ENGINE("image", "rm", value_of(task.settings, "image_name")), CLEAN_UP_SECONDS);
}

bool load_image(void) {
    if (!engine.container) {
        find_engine();
        engine.container = container_name();
        remove_container();
    }
    if (run(ENGINE("image", "inspect", value_of(task.settings, "image_name")), 0)) return true;
    const char *archive = follow_soft_link(name_for_client(value_of(task.settings, "image")));
    if (run(ENGINE("image", "load", "--input", archive), 0)) return true;
    fputs(output, stderr);
    return false;
}

Child *start_container(bool with_memory_limit) {
    const char *supervisor = SHARED_FOLDER "/supervisor";
    if (!copy_file(follow_soft_link(value_of(task.settings, "supervisor")), supervisor)) return NULL;
    give_full_access(supervisor);
    List words = ENGINE("run", "--rm", "--interactive", "--name", engine.container, "--network", "none");
    ADD(&words, "--user", container_user(), "--entrypoint", "/musterd/supervisor");
    ADD(&words, "--volume", format("%s/" TASK_FOLDER ":/task", engine.slot));
    ADD(&words, "--volume", format("%s/" SHARED_FOLDER ":/musterd", engine.slot));
    double limit = atof(xml_text(task.init_data, "rsc_memory_bound"));
    const char *memory = with_memory_limit && limit > 0 ? format("%.0f", limit) : NULL;
    if (memory) ADD(&words, "--memory", memory);
    if (engine.kind != WSLC) {
        if (memory) ADD(&words, "--memory-swap", memory);
        ADD(&words, "--pull", "never", "--log-driver", "none", "--cap-drop", "all");
        ADD(&words, "--security-opt", "no-new-privileges", "--security-opt", "label=disable");
    }
    if (engine.kind == PODMAN) ADD(&words, "--http-proxy=false");  // a proxy's address may hold a password
    ADD(&words, value_of(task.settings, "image_name"), SUPERVISE_FLAG, "/musterd");
    return start_command(words, STDOUT_FILE, false);
}
