// The built-in rewrites. Each is described by its equation, where it is defined.
#pragma once

#include "compiler/rewrite.h"
#include "graph/module.h"

namespace ingot::rules {

// views.cc
Replacement merge_views(Site& s);
Replacement join_slices(Site& s);
Replacement sink_expand(Site& s);
Rule nest_concats();

// layout.cc
Replacement sink_transpose(Site& s);
Replacement sink_transpose_past_reshape(Site& s);
Replacement map_before_shuffle(Site& s);
Replacement transpose_before_resize(Site& s);
Replacement normalize_channels_last(Site& s);

// algebra.cc
// Weights like these, as in a count or a stencil, give exact results only if multiplied as they
// are.
bool are_small_and_whole(const Tensor& weights);
Replacement drop_neutral(Site& s);
Replacement expand_power(Site& s);
Replacement fold_into_weights(Site& s);
Replacement fold_pad(Site& s);
Replacement fold_whole_axis(Site& s);
Replacement repeat_channels(Site& s);

// channel_order.cc
Replacement fold_channel_order(Site& s);

// patterns.cc
Replacement find_activation(Site& s);
Replacement find_normalize(Site& s);

// attention.cc
Replacement find_attention(Site& s);

// decoding.cc
Replacement share_heads(Site& s);
Replacement find_rotation(Site& s);

// quantize.cc
Replacement expand_blocks(Site& s);

// quantized.cc
Replacement make_bytes_unsigned(Site& s);
Replacement add_quantized(Site& s);
Replacement multiply_quantized(Site& s);

// bytes.cc
Replacement tabulate_bytes(Site& s);
Replacement quantize_early(Site& s);
Replacement join_rounding(Site& s);

// fusion.cc
Replacement fuse_epilogue(Site& s);
Replacement fuse_maps(Site& s);

// packing.cc. Remembers what it has packed, so that shared weights stay shared within one pass.
Rule pack_weights(Precision precision, int threads);

}  // namespace ingot::rules
