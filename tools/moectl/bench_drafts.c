/* Each round times a plain step and then every other kind, so the machine's drift cancels. */
#include "tools/moectl/bench_drafts.h"

#include <stdio.h>

#include "engine/base/numbers.h"

#define MOST_ROUNDS 255
#define MTP_DRAFT (-1)

static const int kinds[] = {MTP_DRAFT, 1, 2, 3, 7, BENCH_DRAFTS};

#define KINDS MOE_COUNT(kinds)

/* Negative after a failure. */
static double time_kind(model_work *work, int kind, moe_error *err)
{
    if (kind == MTP_DRAFT && !work->weights->trunk)
        return 0;
    const double start = moe_meter_clock();
    const int status =
        kind == MTP_DRAFT ? model_work_draft(work, err) : model_work_verify(work, kind, err);
    return status ? -1 : moe_meter_clock() - start;
}

/* The chance of each draft at which a step gives as many tokens as it costs plain steps. */
static void print_break_even(int drafts, double cost)
{
    for (int percent = 0; percent <= 100; percent++) {
        double tokens = 1;
        for (int i = 0; i < drafts; i++)
            tokens = 1 + tokens * percent / 100;
        if (tokens >= cost) {
            printf(" %9.2f %10d%%", cost, percent);
            return;
        }
    }
    printf(" %9.2f %11s", cost, "never");
}

int bench_drafts(model_work *work, double seconds, moe_error *err)
{
    double steps[KINDS][MOST_ROUNDS];
    const double end = moe_meter_clock() + KINDS * seconds;
    int rounds = 0;
    do {
        for (int i = 0; i < KINDS; i++) {
            const double plain = time_kind(work, 0, err);
            steps[i][rounds] = plain < 0 ? -1 : time_kind(work, kinds[i], err) / plain;
            if (steps[i][rounds] < 0)
                return -1;
        }
    } while (++rounds < MOST_ROUNDS && moe_meter_clock() < end);

    const bool mtp = work->weights->trunk;
    const double draft = gauge_median(steps[0], rounds);
    printf("\n%-16s %9s %11s%s\n", "In plain steps", "copied", "break-even",
           mtp ? "       MTP  break-even" : "");
    for (int i = 1; i < KINDS; i++) {
        const double verified = gauge_median(steps[i], rounds);
        printf("Drafts: %-8d", kinds[i]);
        print_break_even(kinds[i], verified);
        if (mtp)
            print_break_even(kinds[i], verified + kinds[i] * draft);
        putchar('\n');
    }
    if (mtp)
        printf("Making an MTP draft takes %.3f of a step.\n", draft);
    return 0;
}
