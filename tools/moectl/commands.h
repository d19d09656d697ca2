/* The subcommands. Each gets the arguments from its own name on, and returns the exit status. */
#ifndef MOECTL_COMMANDS_H
#define MOECTL_COMMANDS_H

enum {
    MOECTL_FAILED = 1,
    MOECTL_USAGE = 2,
};

int moectl_bench(int argc, char **argv);
int moectl_check(int argc, char **argv);
int moectl_convert(int argc, char **argv);
int moectl_key(int argc, char **argv);
int moectl_plan(int argc, char **argv);
int moectl_translate(int argc, char **argv);

#endif
