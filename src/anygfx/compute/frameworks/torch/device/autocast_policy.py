"""What CUDA's autocast does with each ATen overload. A test holds these lists against PyTorch's header."""

# ruff: noqa: SIM905

LOWER_PRECISION = """
    mm bmm mv addmm addbmm baddbmm addmv addr matmul linear einsum chain_matmul linalg_multi_dot linalg_vecdot
    convolution _convolution _convolution.deprecated conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input
    scaled_dot_product_attention _scaled_dot_product_flash_attention prelu
    lstm_cell gru_cell rnn_relu_cell rnn_tanh_cell _thnn_fused_lstm_cell _thnn_fused_gru_cell
""".split()

FLOAT32 = """
    acos asin tan cosh sinh erfinv exp expm1 log log2 log10 log1p logsumexp softplus reciprocal rsqrt
    pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor
    layer_norm native_layer_norm group_norm rms_norm renorm frobenius_norm.dim nuclear_norm nuclear_norm.dim
    dist cdist pdist cosine_similarity linalg_matrix_sqrth
    binary_cross_entropy_with_logits cosine_embedding_loss hinge_embedding_loss huber_loss kl_div l1_loss
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d poisson_nll_loss
    smooth_l1_loss soft_margin_loss triplet_margin_loss
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa
""".split()

# These are asked for a float32 result, unless the caller chose a dtype.
FLOAT32_RESULT = """
    softmax.int log_softmax.int sum sum.dim_IntList prod prod.dim_int cumsum cumprod
    linalg_vector_norm linalg_matrix_norm linalg_matrix_norm.str_ord
""".split()

# These have no dtype argument, so the call goes to the overload that has one.
FLOAT32_OVERLOAD = {"norm.Scalar": "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim": "norm.ScalarOpt_dim_dtype"}

WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot vdot tensordot grid_sampler index_put scatter_add
""".split()
