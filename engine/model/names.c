#include "engine/model/names.h"

#include <assert.h>
#include <stdio.h>

/* By moe_format. */
static const char *const names[MOE_ROLE_COUNT][2] = {
    [MOE_ROLE_EMBEDDING] = {"token_embd.weight", "embed_tokens.weight"},
    [MOE_ROLE_HEAD] = {"output.weight", "lm_head.weight"},
    [MOE_ROLE_FINAL_NORM] = {"output_norm.weight", "norm.weight"},
    [MOE_ROLE_ROPE_DIVISORS] = {"rope_freqs.weight", NULL},
    [MOE_ROLE_MIXER_NORM] = {"attn_norm.weight", "input_layernorm.weight"},
    [MOE_ROLE_FFN_NORM] = {"ffn_norm.weight", "post_attention_layernorm.weight"},

    [MOE_ROLE_QUERY] = {"attn_q.weight", "self_attn.q_proj.weight"},
    [MOE_ROLE_KEY] = {"attn_k.weight", "self_attn.k_proj.weight"},
    [MOE_ROLE_VALUE] = {"attn_v.weight", "self_attn.v_proj.weight"},
    [MOE_ROLE_ATTENTION_OUT] = {"attn_output.weight", "self_attn.o_proj.weight"},
    [MOE_ROLE_QUERY_NORM] = {"attn_q_norm.weight", "self_attn.q_norm.weight"},
    [MOE_ROLE_KEY_NORM] = {"attn_k_norm.weight", "self_attn.k_norm.weight"},

    [MOE_ROLE_DELTA_MIXED] = {"attn_qkv.weight", "linear_attn.in_proj_qkv.weight"},
    [MOE_ROLE_DELTA_GATE] = {"attn_gate.weight", "linear_attn.in_proj_z.weight"},
    [MOE_ROLE_DELTA_ALPHA] = {"ssm_alpha.weight", "linear_attn.in_proj_a.weight"},
    [MOE_ROLE_DELTA_BETA] = {"ssm_beta.weight", "linear_attn.in_proj_b.weight"},
    [MOE_ROLE_DELTA_OUT] = {"ssm_out.weight", "linear_attn.out_proj.weight"},
    [MOE_ROLE_DELTA_CONV] = {"ssm_conv1d.weight", "linear_attn.conv1d.weight"},
    [MOE_ROLE_DELTA_DECAY] = {"ssm_a", "linear_attn.A_log"},
    [MOE_ROLE_DELTA_BIAS] = {"ssm_dt.bias", "linear_attn.dt_bias"},
    [MOE_ROLE_DELTA_NORM] = {"ssm_norm.weight", "linear_attn.norm.weight"},

    [MOE_ROLE_DENSE_GATE] = {"ffn_gate.weight", "mlp.gate_proj.weight"},
    [MOE_ROLE_DENSE_UP] = {"ffn_up.weight", "mlp.up_proj.weight"},
    [MOE_ROLE_DENSE_DOWN] = {"ffn_down.weight", "mlp.down_proj.weight"},
    [MOE_ROLE_SHARED_GATE] = {"ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight"},
    [MOE_ROLE_SHARED_UP] = {"ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight"},
    [MOE_ROLE_SHARED_DOWN] = {"ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight"},
    [MOE_ROLE_EXPERTS_GATE] = {"ffn_gate_exps.weight", NULL},
    [MOE_ROLE_EXPERTS_UP] = {"ffn_up_exps.weight", NULL},
    [MOE_ROLE_EXPERTS_DOWN] = {"ffn_down_exps.weight", "mlp.experts.down_proj"},
    [MOE_ROLE_EXPERT_GATE] = {NULL, "gate_proj.weight"},
    [MOE_ROLE_EXPERT_UP] = {NULL, "up_proj.weight"},
    [MOE_ROLE_EXPERT_DOWN] = {NULL, "down_proj.weight"},
    [MOE_ROLE_EXPERTS_GATE_UP] = {"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"},
    [MOE_ROLE_ROUTER] = {"ffn_gate_inp.weight", "mlp.gate.weight"},
    [MOE_ROLE_SHARED_ROUTER] = {"ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight"},

    [MOE_ROLE_MTP_JOIN] = {"nextn.eh_proj.weight", "fc.weight"},
    [MOE_ROLE_MTP_EMBEDDING_NORM] = {"nextn.enorm.weight", "pre_fc_norm_embedding.weight"},
    [MOE_ROLE_MTP_HIDDEN_NORM] = {"nextn.hnorm.weight", "pre_fc_norm_hidden.weight"},
    [MOE_ROLE_MTP_FINAL_NORM] = {"nextn.shared_head_norm.weight", "norm.weight"},
};

moe_name moe_name_of(const moe_naming *naming, moe_role role)
{
    const bool gguf = naming->format == MOE_FORMAT_GGUF;
    const char *ending = names[role][naming->format];
    assert(ending);
    if (gguf && role == MOE_ROLE_FFN_NORM && naming->architecture->hybrid)
        ending = "post_attention_norm.weight";

    moe_name name;
    const size_t size = sizeof(name.text);
    if (role < MOE_ROLE_MIXER_NORM || (role >= MOE_ROLE_MTP_JOIN && !gguf))
        snprintf(name.text, size, "%s%s", gguf || role == MOE_ROLE_HEAD ? "" : naming->prefix,
                 ending);
    else if (gguf)
        snprintf(name.text, size, "blk.%d.%s", naming->layer, ending);
    else if (role >= MOE_ROLE_EXPERT_GATE && role <= MOE_ROLE_EXPERT_DOWN)
        snprintf(name.text, size, "%slayers.%d.mlp.experts.%d.%s", naming->prefix, naming->layer,
                 naming->expert, ending);
    else
        snprintf(name.text, size, "%slayers.%d.%s", naming->prefix, naming->layer, ending);
    return name;
}
