/* The translated files that are linked in. */
#include <string.h>

#include "tests/emulator/device/program.h"

static emu_module *modules;

void emu_module_register(emu_module *module)
{
    module->next = modules;
    modules = module;
}

const emu_kernel *emu_kernel_find(const char *name)
{
    for (const emu_module *module = modules; module; module = module->next)
        for (int i = 0; i < module->kernel_count; i++)
            if (!strcmp(module->kernels[i].name, name))
                return &module->kernels[i];
    return NULL;
}
