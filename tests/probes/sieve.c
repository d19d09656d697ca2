/* Prints the best token that a sieve of a model's head finds for each row of floats in a file. */
#include <stdio.h>

#include "engine/model/sieve.h"
#include "engine/model/weights.h"
#include "kernels/cpu/cpu.h"
#include "tests/support/probe.h"

static void print_best(moe_device *cpu, const moe_sieve *sieve, const float *row)
{
    static moe_guess guesses[MOE_MOST_LOTS];
    cpu->ops->sift(cpu, guesses, sieve, row, 1);
    const moe_guess *best = guesses;
    for (const moe_guess *guess = guesses; guess < guesses + sieve->lots; guess++)
        best = guess->logit > best->logit ? guess : best;
    printf("%d\n", best->token);
}

static int sift_rows(const moe_matrix *head, FILE *rows)
{
    const moe_limits limits = {.tokens = 1, .inputs = head->cols, .sifted = 1};
    moe_device *cpu = moe_cpu_open(&(moe_cpu_options){moe_cpu_best_tier(), 1, 1}, &limits);
    if (!cpu)
        return 1;
    moe_reserver memory = {.device = cpu};
    void *block = moe_reserve(&memory, 1, moe_sieve_bytes(head));
    float *row = moe_reserve(&memory, head->cols, sizeof(float));
    const bool made = !memory.failed && moe_sieve_fill(block, head);
    while (made && fread(row, head->cols * sizeof(float), 1, rows) == 1) {
        const moe_sieve sieve = moe_sieve_in(block, head);
        print_best(cpu, &sieve, row);
    }
    cpu->ops->close(cpu);
    return !made;
}

int main(int argc, char **argv)
{
    FILE *rows = argc == 3 ? fopen(argv[2], "rb") : NULL;
    if (!rows)
        die("usage: sieve MODEL ROWS");
    moe_checkpoint *model;
    moe_weights *weights = open_weights(argv[1], &model);
    const int status = sift_rows(&weights->head, rows);
    fclose(rows);
    moe_weights_free(weights);
    moe_checkpoint_close(model);
    return status;
}
