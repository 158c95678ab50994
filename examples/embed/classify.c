/* Reads a drawn digit, on memory that this program owns. Its argument is the file from:
 *
 *   ingot compile examples/digits/digits.onnx -o digits.ingot --dim batch=1 */
#include <ingot/ingot.h>
#include <stdio.h>
#include <stdlib.h>

static void check(ingot_status status) {
  if (status == INGOT_OK) return;
  fprintf(stderr, "%s\n", ingot_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  ingot_model* model;
  ingot_context* context;
  check(ingot_model_load(argc > 1 ? argv[1] : "digits.ingot", 1, &model));
  check(ingot_context_create(model, &context));

  const ingot_report* report;
  check(ingot_model_report(model, nullptr, 0, &report));
  const size_t nbytes = (size_t)report->workspace.size.nbytes;
  ingot_report_free(report);
  void* workspace = malloc(nbytes);
  check(ingot_context_set_workspace(context, workspace, nbytes));

  float image[8][8] = {{0}};
  for (int row = 0; row < 8; ++row) image[row][3] = image[row][4] = 1;
  float odds[10];
  const int64_t image_dims[] = {1, 1, 8, 8};
  const int64_t odds_dims[] = {1, 10};
  const ingot_tensor input = {"image", INGOT_FLOAT32, 4,        image_dims,
                              image,   sizeof image,  INGOT_CPU};
  const ingot_tensor out = {"probabilities", INGOT_FLOAT32, 2, odds_dims, odds,
                            sizeof odds,     INGOT_CPU};
  check(ingot_context_run(context, &input, 1, &out, 1));

  int best = 0;
  for (int digit = 1; digit < 10; ++digit) {
    if (odds[digit] > odds[best]) best = digit;
  }
  printf("%d\n", best);

  ingot_context_free(context);
  ingot_model_free(model);
  free(workspace);
  return 0;
}
