#include "kernels/loops/table.h"

const iq_loops KERNEL(loops) = {
    .elementwise = KERNEL(elementwise),
    .reducers = KERNEL(reducers),
    .convert = KERNEL(convert),
    .multiply = KERNEL(multiply_panel),
    .fuse = KERNEL(fuse),
    .choose = KERNEL(choose),
    .mix = KERNEL(mix),
    .slide = KERNEL(slide),
    .combine_levels = KERNEL(combine_levels),
};
