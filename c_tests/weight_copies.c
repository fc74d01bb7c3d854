/* Convolutions keep packed forms of their weights, which no copy may see or leave stale. */
#include "model.h"

enum { ROUNDS = 50 };

static void copy_there_and_back(int index) {
    NDArrayHandle image = keep(new_image(index));
    NDArrayHandle a = keep(new_weight(100 + index)), b = keep(new_weight(0));
    NDArrayHandle results[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        results[i] = keep(convolve(image, a));
        copy_array(a, b);
        copy_array(b, a);
    }
    for (int i = 0; i < ROUNDS; i++) {
        CHECK(holds_convolution(results[i], index, 100 + index, false));
    }
    CHECK(holds_weight(a, 100 + index) && holds_weight(b, 100 + index));
}

TEST(weights_are_copied_there_and_back_with_no_wait) { copy_there_and_back(1); }

TEST(weights_are_copied_there_and_back_on_four_threads) { run_threads(4, copy_there_and_back); }

TEST(each_convolution_sees_the_weights_of_its_moment) {
    NDArrayHandle image = keep(new_image(0)), a = keep(new_weight(1));
    NDArrayHandle b = keep(new_weight(2)), spare = keep(new_weight(3));
    NDArrayHandle results[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        results[i] = keep(convolve(image, a));
        copy_array(a, spare);
        copy_array(b, a);
        copy_array(spare, b);
    }
    for (int i = 0; i < ROUNDS; i++) CHECK(holds_convolution(results[i], 0, 1 + i % 2, false));
}
