"""Corners in which the CPU device's steps once went wrong."""


def test_instance_norm_after_a_product_whose_last_axis_it_keeps(net):
    product = net.MatMul(net.input(3, 32, 1, 30), net.floats(30, 33))
    net.optimize(net.InstanceNormalization(product, net.floats(32), net.floats(32)), atol=1e-4)


def test_layer_norm_of_empty_rows_with_unused_statistics(net):
    result, _, _ = net.LayerNormalization(net.input(2, 0), net.floats(0), outputs=3)
    net.optimize(result)


def test_convolution_that_reads_only_padding(net):
    # The scratch is dirty after the first layer.
    first = net.Conv(net.input(1, 8, 9, 9), net.floats(5, 8, 3, 3), pads=[1] * 4)
    second = net.Conv(net.input(3, 3, 2), net.floats(5, 3, 1), pads=[1, 0], strides=[3])
    net.optimize(first, second, atol=1e-4)
