/* What every call does first and last, and the errors that it leaves. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "tests/emulator/runtime/runtime.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started, forked;
static const char *current_call;
static _Thread_local cudaError_t last_error;

static void note_fork(void)
{
    forked = true;
    pthread_mutex_init(&lock, NULL);
}

__attribute__((destructor)) static void report_at_exit(void)
{
    if (started && !forked && !pthread_mutex_trylock(&lock)) {
        emu_report_totals();
        pthread_mutex_unlock(&lock);
    }
}

cudaError_t emu_enter(const char *call, emu_need need)
{
    pthread_mutex_lock(&lock);
    current_call = call;
    if (!started) {
        started = true;
        emu_read_settings();
        emu_find_cards();
        pthread_atfork(NULL, NULL, note_fork);
    }
    if (need == EMU_NEEDS_NOTHING)
        return cudaSuccess;
    if (forked)
        return emu_refuse(cudaErrorInitializationError, "CUDA was started before a fork");
    const cudaError_t status = emu_driver_status();
    if (status || need == EMU_NEEDS_DRIVER)
        return status;
    if (need == EMU_NEEDS_CONTEXT && emu_outside_capture())
        return cudaErrorStreamCaptureUnsupported;
    return emu_open_context(emu_current_card()) ?: emu_current_card()->sticky;
}

cudaError_t emu_leave(cudaError_t status)
{
    if (status && status != cudaErrorNotReady)
        last_error = status;
    pthread_mutex_unlock(&lock);
    return status;
}

static void violate(const char *format, va_list arguments)
{
    char message[1400];
    const int length = snprintf(message, sizeof(message), "in %s: ", current_call);
    vsnprintf(message + length, sizeof(message) - length, format, arguments);
    emu_report_violation(message);
}

cudaError_t emu_refuse(cudaError_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    violate(format, arguments);
    va_end(arguments);
    return status;
}

cudaError_t emu_break(emu_card *card, cudaError_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    violate(format, arguments);
    va_end(arguments);
    return card->sticky = status;
}

uint64_t emu_random(void)
{
    static uint64_t draws;
    return emu_mixed(emu_settings.seed * 0xd1342543de82ef95 + ++draws * EMU_RANDOM_STEP);
}

/* A sticky error shows here only after a call has returned it. */
cudaError_t cudaGetLastError(void)
{
    emu_enter(__func__, EMU_NEEDS_NOTHING);
    const cudaError_t status = emu_leave(emu_driver_status() ?: last_error);
    last_error = cudaSuccess;
    return status;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorInvalidValue:
        return "invalid argument";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInitializationError:
        return "initialization error";
    case cudaErrorInvalidConfiguration:
        return "invalid configuration argument";
    case cudaErrorInsufficientDriver:
        return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorDevicesUnavailable:
        return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorInvalidDeviceFunction:
        return "invalid device function";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorNoKernelImageForDevice:
        return "no kernel image is available for execution on the device";
    case cudaErrorInvalidResourceHandle:
        return "invalid resource handle";
    case cudaErrorNotReady:
        return "device not ready";
    case cudaErrorIllegalAddress:
        return "an illegal memory access was encountered";
    case cudaErrorLaunchOutOfResources:
        return "too many resources requested for launch";
    case cudaErrorLaunchTimeout:
        return "the launch timed out and was terminated";
    case cudaErrorMisalignedAddress:
        return "misaligned address";
    case cudaErrorLaunchFailure:
        return "unspecified launch failure";
    default:
        return "unrecognized error code";
    }
}
