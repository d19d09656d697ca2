# `make kv-divergence`: the table in docs/kv-cache.md. Also MODEL, a Hugging Face folder, and TEXT,
# TOKENS and PAIRS, which `python -m tools.kv_divergence --help` explains.

.PHONY: kv-divergence

kv-divergence: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(BUILD)/tests/probes/logits
	@MOE_BUILD="$(BUILD)" "$(VENV)/bin/python" -m tools.kv_divergence \
		"$${MODEL:-$$($(FETCH) HuggingFaceTB/SmolLM2-135M-Instruct)}" $$PAIRS \
		$(call bench_option,TEXT,text) $(call bench_option,TOKENS,tokens)
