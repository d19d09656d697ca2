# The archive's tests stand between it and the disk: see tests/archive/folder.h.

$(foreach flavour,$(BUILD) $(BUILD)/asan $(BUILD)/tsan,\
	$(patsubst %.c,$(flavour)/%,$(wildcard tests/archive_*_test.c))): \
	TEST_LDFLAGS = -Wl,--wrap=write,--wrap=fdatasync,--wrap=fstatvfs,--wrap=posix_fadvise \
		-Wl,--wrap=geteuid,--wrap=unlinkat,--wrap=utimensat
