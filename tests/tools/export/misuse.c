/* Prints the status and the message of each mistake. `net` takes and gives float32[n, 2]. */
#include <stdio.h>

#include "net.h"

static void show(tsm_status status) { printf("%d %s\n", (int)status, tsm_last_error()); }

int main(void) {
  tsm_model *model;
  show(net_load(&(tsm_options){.threads = -1}, &model));
  show(net_load(NULL, NULL));
  if (net_load(NULL, &model)) return 1;

  float data[3] = {1, 2}, other[2];
  const int64_t shape[] = {1, 2};
  tsm_tensor x = {TSM_FLOAT32, 2, shape, data}, y = {0};
  show(tsm_call(NULL, NULL, &x, 1, &y, 1));
  show(tsm_call(model, NULL, NULL, 1, &y, 1));
  show(tsm_call(model, NULL, &x, 1, NULL, 0));

  const tsm_tensor inputs[] = {
      {(tsm_dtype)99, 2, shape, data},
      {TSM_FLOAT32, -1, shape, data},
      {TSM_FLOAT32, 2, NULL, data},
      {TSM_FLOAT32, 2, (int64_t[]){TSM_DYNAMIC, 2}, data},
      {TSM_FLOAT32, 2, (int64_t[]){INT64_MAX, 2}, data},
      {TSM_FLOAT32, 2, shape, NULL},
      {TSM_FLOAT32, 2, shape, (char *)data + 1},
  };
  for (size_t n = 0; n < sizeof inputs / sizeof *inputs; n++) {
    show(tsm_call(model, NULL, &inputs[n], 1, &y, 1));
  }
  show(tsm_call(model, NULL, &x, 1, &(tsm_tensor){TSM_FLOAT32, 2, (int64_t[]){2, 1}, other}, 1));
  show(tsm_call(model, NULL, &x, 1, &(tsm_tensor){TSM_INT32, 2, shape, other}, 1));

  if (y.data || tsm_call(model, NULL, &x, 1, &x, 1)) return 1;
  tsm_release(&x, 1); /* It is not the library's, and so stays. */
  printf("in place: %g %g\n", (double)((float *)x.data)[0], (double)data[1]);
  tsm_close(model);
  return 0;
}
