/* The stand-in that mk/test-needs.mk writes, and opening a model with directives. */
#ifndef TESTS_RUN_MODEL_FILE_H
#define TESTS_RUN_MODEL_FILE_H

#include <limits.h>

#include "tests/support/checks.h"
#include "tests/support/directives.h"

/* Only so that a fault ends the test instead of hanging it. */
#define GIVE_UP_S 120

static const char *build_folder(void)
{
    const char *build = getenv("MOE_BUILD");
    return build ? build : "build";
}

static const char *model_path(void)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/tests/hello.gguf", build_folder());
    return path;
}

static moe_model *open_model(const char *path, const char *directives, moe_error *err)
{
    moe_settings *settings = settings_from(directives);
    moe_model *model = moe_model_open(path, settings, err);
    moe_settings_free(settings);
    return model;
}

#endif
