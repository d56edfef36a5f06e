// Folders and patterns travel as GNU tar files that hold plain files and folders. See model/archives.py.
#include "launcher.h"

#define LONGEST_NAME 4096

typedef struct {
    char name[100], mode[8], user[8], group[8], size[12], modified[12], checksum[8], type;
    char link[100], magic[8], rest[247];
} Header;

static const Header EMPTY;

static size_t padding(int64_t size) {
    return (size_t)(-size & 511);
}

static int64_t size_in(const Header *header) {
    if (!(header->size[0] & 0x80)) return strtoll(format("%.12s", header->size), NULL, 8);
    uint64_t size = 0;
    for (int i = 4; i < 12; i++) size = size << 8 | (unsigned char)header->size[i];
    return (int64_t)size;
}

static bool stays_inside(const char *name) {
    char *padded = format("/%s/", name);
    bool inside = *name && *name != '/' && !strstr(padded, "/../") && !strchr(name, '\\');
    free(padded);
#ifdef _WIN32
    if (strchr(name, ':') || strstr(name, ".. ")) return false;
#endif
    return inside;
}

static void unpack_file(FILE *archive, const Header *header, const char *path) {
    FILE *file = open_file(path, CREATE);
    if (!file) fail(0, "its input %s cannot be made, or comes twice", path + sizeof TASK_FOLDER);
    if (!copy_bytes(archive, file, size_in(header)) || fclose(file)) {
        if (feof(archive)) fail(0, "its input %s is cut short", path + sizeof TASK_FOLDER);
        give_up("cannot write %s", path);
    }
    if (strtol(format("%.8s", header->mode), NULL, 8) & 0100) give_full_access(path);
}

void unpack(const char *path, const char *folder) {
    const char *label = path + sizeof CLIENT_FOLDER;
    FILE *archive = open_file(path, READ);
    if (!archive) give_up("cannot read %s", path);
    make_parents(format("%s/", folder));
    char name[LONGEST_NAME + 1] = "";
    int64_t position = 0;
    for (Header header; fread(&header, sizeof header, 1, archive) && header.name[0];) {
        int64_t size = size_in(&header);
        if (memcmp(header.magic, "ustar  ", 8) || size < 0 || size > file_info(path).size) {
            fail(0, "its input %s is not a whole tar file in GNU format", label);
        }
        if (header.type == 'L' && size <= LONGEST_NAME) {
            name[fread(name, 1, (size_t)size, archive)] = 0;
        } else {
            if (!*name) snprintf(name, sizeof name, "%.100s", header.name);
            if ((header.type != '0' && header.type != '5') || !stays_inside(name)) {
                fail(0, "its input %s holds %s, which is no plain file inside the task's folder", label, name);
            }
            char *target = format("%s/%s", folder, name);
            make_parents(target);
            if (header.type == '0') unpack_file(archive, &header, target);
            if (header.type == '5') make_folder(target);
            free(target);
            *name = 0;
        }
        seek_file(archive, position += (int64_t)(sizeof header + padding(size)) + size);
    }
    fclose(archive);
    remove_tree(path);
}

// No date, owner or mode of this host's, so that equal files give equal archives everywhere.
static bool write_header(FILE *archive, const char *name, char type, int64_t size) {
    Header header = {.mode = "0000644", .user = "0000000", .group = "0000000", .modified = "00000000000",
                     .type = type, .magic = "ustar  "};
    memcpy(header.name, name, strlen(name) < sizeof header.name ? strlen(name) : sizeof header.name);
    if (size < (int64_t)1 << 33) {
        for (int i = 0; i < 11; i++) header.size[10 - i] = (char)('0' + (size >> 3 * i & 7));
    } else {
        header.size[0] = (char)0x80;
        for (int i = 0; i < 8; i++) header.size[11 - i] = (char)(size >> 8 * i);
    }
    memset(header.checksum, ' ', sizeof header.checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof header; i++) sum += ((unsigned char *)&header)[i];
    snprintf(header.checksum, 7, "%06o", sum & 0777777);
    return fwrite(&header, sizeof header, 1, archive);
}

static bool pad(FILE *archive, int64_t size) {
    return fwrite(&EMPTY, 1, padding(size), archive) == padding(size);
}

bool pack_file(FILE *archive, const char *name, const char *path) {
    int64_t length = (int64_t)strlen(name) + 1, size = file_info(path).size;
    if (length > (int64_t)sizeof EMPTY.name + 1) {
        if (!write_header(archive, "././@LongLink", 'L', length)) return false;
        if (!fwrite(name, (size_t)length, 1, archive) || !pad(archive, length)) return false;
    }
    FILE *file = open_file(path, READ);
    if (!file) fail(0, "its output %s cannot be read", name);
    bool packed = write_header(archive, name, '0', size) && copy_bytes(file, archive, size);
    fclose(file);
    return packed && pad(archive, size);
}

bool end_archive(FILE *archive) {
    bool written = fwrite(&EMPTY, sizeof EMPTY, 1, archive) && fwrite(&EMPTY, sizeof EMPTY, 1, archive);
    return !fclose(archive) && written;
}
