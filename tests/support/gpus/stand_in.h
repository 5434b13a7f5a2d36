/* Shared by the stand-in drivers: a file of KEY=VALUE lines, read as the driver starts. */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char lines[1 << 20];
static size_t length;

static void load(const char *variable) {
    FILE *file = fopen(getenv(variable), "r");
    length = fread(lines, 1, sizeof lines - 1, file);
    fclose(file);
    for (size_t at = 0; at < length; at++)
        if (lines[at] == '\n') lines[at] = 0;
}

/* The value of the line "THING.KEY=...", or NULL. Thing 0 is the driver itself. */
static const char *text(long thing, const char *key) {
    char start[200];
    size_t size = snprintf(start, sizeof start, "%ld.%s=", thing, key);
    for (char *line = lines; line < lines + length; line += strlen(line) + 1)
        if (!strncmp(line, start, size)) return line + size;
    return NULL;
}

static unsigned long long number(long thing, const char *key) {
    const char *found = text(thing, key);
    return found ? strtoull(found, NULL, 0) : 0;
}

static unsigned long long nth(long thing, const char *list, unsigned index) {
    char key[100];
    snprintf(key, sizeof key, "%s%u", list, index);
    return number(thing, key);
}

/* Loads the file, and does what a broken driver would. A hang lasts while the file asks for it. */
static void refresh(const char *variable) {
    load(variable);
    while (number(0, "hang")) usleep(20000), load(variable);
    if (number(0, "crash")) raise(SIGSEGV);
}

static void start(const char *variable) {
    load(variable);
    FILE *starts = fopen(text(0, "starts"), "a");
    if (starts) fprintf(starts, "%d\n", getpid()), fclose(starts);
    puts("a driver that talks"), fflush(stdout);
    refresh(variable);
}
