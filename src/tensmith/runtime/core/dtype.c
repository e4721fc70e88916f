#include "tensmith.h"

static const struct {
  char name[19];
  uint8_t size;
} dtypes[] = {
    {"unknown", 0},
    [TSM_BOOL] = {"bool", 1},
    [TSM_INT8] = {"int8", 1},
    [TSM_INT16] = {"int16", 2},
    [TSM_INT32] = {"int32", 4},
    [TSM_INT64] = {"int64", 8},
    [TSM_UINT8] = {"uint8", 1},
    [TSM_UINT16] = {"uint16", 2},
    [TSM_UINT32] = {"uint32", 4},
    [TSM_UINT64] = {"uint64", 8},
    [TSM_FLOAT16] = {"float16", 2},
    [TSM_BFLOAT16] = {"bfloat16", 2},
    [TSM_FLOAT32] = {"float32", 4},
    [TSM_FLOAT64] = {"float64", 8},
    [TSM_COMPLEX64] = {"complex64", 8},
    [TSM_COMPLEX128] = {"complex128", 16},
    [TSM_INT2] = {"int2", 1},
    [TSM_INT4] = {"int4", 1},
    [TSM_UINT2] = {"uint2", 1},
    [TSM_UINT4] = {"uint4", 1},
    [TSM_FLOAT4_E2M1FN] = {"float4_e2m1fn", 1},
    [TSM_FLOAT6_E2M3FN] = {"float6_e2m3fn", 1},
    [TSM_FLOAT6_E3M2FN] = {"float6_e3m2fn", 1},
    [TSM_FLOAT8_E3M4] = {"float8_e3m4", 1},
    [TSM_FLOAT8_E4M3] = {"float8_e4m3", 1},
    [TSM_FLOAT8_E4M3B11FNUZ] = {"float8_e4m3b11fnuz", 1},
    [TSM_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1},
    [TSM_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1},
    [TSM_FLOAT8_E5M2] = {"float8_e5m2", 1},
    [TSM_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1},
    [TSM_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1},
};

static size_t row_of(tsm_dtype dtype) {
  return (size_t)dtype < sizeof dtypes / sizeof *dtypes ? (size_t)dtype : 0;
}

const char *tsm_dtype_name(tsm_dtype dtype) { return dtypes[row_of(dtype)].name; }

size_t tsm_dtype_size(tsm_dtype dtype) { return dtypes[row_of(dtype)].size; }
