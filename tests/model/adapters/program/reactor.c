/* A program that misbehaves as its first argument says. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    const char *mode = arguments[1];
    if (!strcmp(mode, "fail")) {
        for (int line = 1; line <= 5000; line++) printf("line %d\n", line);
        return 3;
    }
    if (!strcmp(mode, "crash")) raise(SIGKILL);
    if (!strcmp(mode, "hang")) {
        if (fork() == 0) {
            FILE *note = fopen(arguments[2], "w");
            fprintf(note, "%d\n", getpid());
            fclose(note);
        }
        sleep(300);
    }
    if (!strcmp(mode, "idle")) return 0;
    FILE *result = fopen("result.csv", "w");
    fprintf(result, "arguments,length\n%d,%zu\n", count - 1, strlen(mode));
    return fclose(result);
}
