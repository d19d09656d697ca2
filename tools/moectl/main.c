/* moectl: the engine's command-line companion. */
#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/moe.h"
#include "tools/moectl/commands.h"

static const struct {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"bench", "time a model on the CPU, beside what the machine could reach", moectl_bench},
    {"check", "compare a GPU with the CPU, or time it", moectl_check},
    {"convert", "write a Hugging Face folder as a GGUF file", moectl_convert},
    {"key", "make an API key and print its line for a keys file", moectl_key},
    {"plan", "show where a model's parts would go, here or on other hardware", moectl_plan},
    {"translate", "write a llama-server command as an nginx configuration", moectl_translate},
};

static void print_usage(FILE *to)
{
    fputs("Usage: moectl COMMAND [ARGUMENT...]\n"
          "       moectl --help | --version\n\n"
          "Commands:\n",
          to);
    for (int i = 0; i < MOE_COUNT(commands); i++)
        fprintf(to, "  %-11s%s\n", commands[i].name, commands[i].summary);
    fputs("\n\"moectl COMMAND --help\" describes a command.\n", to);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return MOECTL_USAGE;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
        print_usage(stdout);
        return 0;
    }
    if (!strcmp(argv[1], "--version")) {
        puts("moectl " MOE_VERSION);
        return 0;
    }
    for (int i = 0; i < MOE_COUNT(commands); i++)
        if (!strcmp(argv[1], commands[i].name))
            return commands[i].run(argc - 1, argv + 1);
    fprintf(stderr, "moectl: unknown command \"%s\"; see moectl --help\n", argv[1]);
    return MOECTL_USAGE;
}
