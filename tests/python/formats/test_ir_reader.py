"""The IR file itself: sources, ports, constants, and what is refused."""

import re
import subprocess

import numpy as np
import pytest

import inferq
import inferq.onnxruntime
import inferq.openvino
from command_support import COMMAND
from inferq.errors import Error, InvalidModelError, NotFoundError, UnsupportedError
from ir_support import CORE, constant, openvino, ops, run_peer
from support import assert_same


@pytest.fixture
def linear(static_ir):
    """y = x @ w + b, with its results."""
    ir = static_ir
    product = ops.matmul(ir.input(2, 3), ir.weights(4, 3), False, True, name="product")
    result = ops.add(product, ir.weights(1, 4), name="sum")
    result.output(0).set_names({"y"})
    ir.expected = run_peer(ir.save(result), ir.inputs)
    ir.xml = ir.path.read_text()
    ir.bin = ir.path.with_suffix(".bin").read_bytes()
    return ir


def assert_runs(model, linear):
    assert_same(list(model(linear.inputs)), linear.expected)


def layer(number, kind, inputs=0, outputs=1, data="", version="opset1"):
    def ports(tag, first, count):
        listed = "".join(f'<port id="{first + i}" precision="FP32"/>' for i in range(count))
        return f"<{tag}>{listed}</{tag}>"

    return (
        f'<layer id="{number}" name="n{number}" type="{kind}" version="{version}"><data {data}/>'
        f"{ports('input', 0, inputs)}{ports('output', inputs, outputs)}</layer>"
    )


def net(layers, edges):
    """An edge is (layer, port, layer, port)."""
    form = '<edge from-layer="{}" from-port="{}" to-layer="{}" to-port="{}"/>'
    edges = "".join(form.format(*edge) for edge in edges)
    return (
        f'<net version="11"><layers>{"".join(layers)}</layers><edges>{edges}</edges></net>'.encode()
    )


WIDE_TYPES = ["boolean", "bf16", "f16", "f64", "i8", "u16"]
PARAMETER = layer(0, "Parameter", data='shape="2" element_type="f32"')


def constant_net(data):
    return net([layer(0, "Const", data=data), layer(1, "Result", 1, 0)], [(0, 0, 1, 0)])


def test_sources(linear, tmp_path):
    assert_runs(inferq.load(linear.path), linear)
    assert_runs(inferq.load(linear.xml.encode(), weights=linear.bin), linear)
    elsewhere = linear.path.with_suffix(".bin").rename(tmp_path / "other.data")
    assert_runs(inferq.load(linear.path, weights=elsewhere), linear)
    assert_runs(inferq.load(linear.xml.encode(), weights=elsewhere), linear)
    assert_runs(inferq.load(linear.path, weights=linear.bin), linear)


def test_the_other_python_interfaces(linear):
    session = inferq.onnxruntime.InferenceSession(linear.path)
    assert_same(session.run(["y"], linear.inputs), linear.expected)
    ov = inferq.openvino
    core = ov.Core()
    tensor = ov.Tensor(np.frombuffer(linear.bin, np.uint8))
    for source in [
        (linear.path,),
        (str(linear.path), str(linear.path.with_suffix(".bin"))),
        (linear.xml.encode(), linear.bin),
        (linear.xml, tensor),
    ]:
        model = core.read_model(*source)
        assert_same([core.compile_model(model)(linear.inputs)["y"]], linear.expected)
    model.reshape([5, 3])
    assert list(model.output().shape) == [5, 4]
    assert {"product", "sum"} <= {node.friendly_name for node in model.get_ordered_ops()}


def test_the_command(linear, tmp_path):
    np.save(tmp_path / "x.npy", linear.inputs["x0"])
    subprocess.run(
        [COMMAND, "run", linear.path, tmp_path / "x.npy", "--output", tmp_path],
        check=True,
        capture_output=True,
    )
    assert_same([np.load(tmp_path / "y.npy")], linear.expected)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda xml: b"\xef\xbb\xbf" + xml.encode(),
        lambda xml: xml.replace("\n", "\r\n").encode(),
        lambda xml: xml.encode("utf-16"),
        lambda xml: xml.partition("\n")[2].replace('"', "'").encode(),
        lambda xml: xml.replace("<layers>", "<!-- a note --><layers><other/>").encode(),
        lambda xml: re.sub("<dim>.*</dim>", "", xml).encode(),
        lambda xml: xml.replace('"MatMul"', '"matmul"').replace('"true"', '"True"').encode(),
        lambda xml: xml.replace("4, 3", " 4,3 ").encode(),
    ],
)
def test_other_spellings_of_the_same_file(linear, rewrite):
    linear.path.write_bytes(rewrite(linear.xml))
    assert_runs(inferq.load(linear.path), linear)


def test_layers_may_come_in_any_order(linear):
    layers = re.findall(r"<layer .*?</layer>", linear.xml, re.DOTALL)
    xml = re.sub("<layers>.*</layers>", "<layers>{}</layers>", linear.xml, flags=re.DOTALL)
    xml = xml.replace("{}", "".join(reversed(layers)), 1)
    assert_runs(inferq.load(xml.encode(), weights=linear.bin), linear)


@pytest.mark.parametrize("names", [("A.XML", "A.BIN"), ("A.XML", "A.bin"), ("a", "a.bin")])
def test_extensions(linear, tmp_path, names):
    folder = tmp_path / "with.dot"
    folder.mkdir()
    (folder / names[0]).write_text(linear.xml)
    (folder / names[1]).write_bytes(linear.bin)
    assert_runs(inferq.load(folder / names[0]), linear)


def test_missing_and_wrong_weights(linear):
    weights = linear.path.with_suffix(".bin")
    weights.write_bytes(linear.bin[:-1])
    with pytest.raises(InvalidModelError, match=r"model\.bin: .* truncated"):
        inferq.load(linear.path)
    weights.write_text("version https://git-lfs.github.com/spec/v1\n" + "oid sha256:0" * 9)
    with pytest.raises(InvalidModelError, match=r"model\.bin: this is a Git LFS pointer"):
        inferq.load(linear.path)
    weights.unlink()
    with pytest.raises(NotFoundError, match=r"model\.bin: cannot open"):
        inferq.load(linear.path)
    with pytest.raises(InvalidModelError, match="without its weights"):
        inferq.load(linear.xml.encode())


def describe(model):
    ports = [*model.inputs, *model.outputs]
    return model.friendly_name, [
        (
            port.names,
            port.element_type.get_type_name(),
            [d.get_length() if d.is_static else None for d in port.partial_shape],
            port.node.friendly_name,
            str(port.node.layout),
        )
        for port in ports
    ]


@pytest.mark.parametrize("version", [10, 11])
def test_ports_are_openvinos(tmp_path, version):
    image = ops.parameter(openvino.PartialShape("[?,3,2..8,4]"), np.float16, name="image")
    image.output(0).set_names({"pixels", "a,b", "größe <&>"})
    image.layout = openvino.Layout("NCHW")
    ids = ops.parameter([2], np.int64, name="ids")
    sources = [
        ops.relu(image, name="relu").output(0),
        ops.split(ids, 0, 2, name="halves").output(1),
        ops.equal(ids, ids, name="equal").output(0),
    ]
    results = []
    for i, source in enumerate(sources):
        source.set_names({f"y{i}"})
        results.append(ops.result(source, name=f"result{i}"))
    results[0].layout = openvino.Layout("N...")
    openvino.serialize(openvino.Model(results, [image, ids], "ports"), tmp_path / "model.xml")
    xml = (tmp_path / "model.xml").read_bytes().replace(b'version="11"', b'version="%d"' % version)
    weights = (tmp_path / "model.bin").read_bytes()
    ours = inferq.openvino.Core().read_model(xml, weights)
    assert describe(ours) == describe(CORE.read_model(xml, weights))


def test_nameless_ports_take_a_layers_name(linear):
    xml = re.sub(r' (output_)?names="[^"]*"', "", linear.xml)
    model = inferq.load(xml.encode(), weights=linear.bin)
    assert [port.name for port in (*model.inputs, *model.outputs)] == ["x0", "sum"]


def test_metadata(linear):
    info = '<rt_info><a><info name="b c" value="1"/><d value="&lt;"/></a></rt_info></net>'
    xml = linear.xml[: linear.xml.rindex("<rt_info>")] + info
    assert inferq.load(xml.encode(), weights=linear.bin).metadata == {"a.b c": "1", "a.d": "<"}


def test_fp16_compressed_weights(static_ir):
    ir = static_ir
    # The large one is widened in several pieces.
    hidden = ops.matmul(ir.input(2, 400), ir.weights(500, 400) * constant(0.05), False, True)
    ir.check(ops.prelu(hidden, ir.weights(1)), ops.swish(hidden, constant(0.5)), compress=True)
    assert 'element_type="f16"' in ir.path.read_text()


def test_a_model_that_is_f16_throughout_is_computed_in_f32(static_ir):
    x = static_ir.given(np.float16([300, 2]))
    large = ops.constant(np.float16([400, 3]))
    static_ir.save(ops.divide(ops.multiply(x, large), large))
    static_ir.compare([np.float16([300, 2])])


@pytest.mark.parametrize(
    "name",
    [*WIDE_TYPES, "u4", "i4", "u2", "u1", "nf4", "f4e2m1", "f8e4m3", "f8e5m2", "f8e8m0"],
)
def test_constants_of_every_type(name):
    """They start at an odd offset, and those below a byte end inside one."""
    weights = bytes([0, *range(256), *range(255, -1, -1)]) * 4
    count = 255
    layers = [
        layer(0, "Const", data=f'element_type="{name}" shape="{count}" offset="1" size="2040"'),
        layer(1, "Convert", 1, data='destination_type="f32"'),
        layer(2, "Result", 1, 0),
    ]
    xml = net(layers, [(0, 0, 1, 0), (1, 1, 2, 0)])
    stored = CORE.read_model(xml, weights).get_ordered_ops()[0]
    expected = ops.convert(stored, np.float32)
    output = [openvino.Tensor(openvino.Type.f32, [count])]
    assert expected.evaluate(output, [stored.get_tensor_view()])
    expected = output[0].data != 0 if name == "boolean" else output[0].data
    np.testing.assert_array_equal(inferq.load(xml, weights=weights)({})[0], expected)


def test_every_missing_type_of_layer_is_listed():
    layers = [
        layer(0, "Novel", version="opset4"),
        layer(1, "Novel", version="opset4"),
        layer(2, "ReLU", version="extension"),
        layer(3, "ReLU", version="opset99"),
    ]
    listed = r"Novel \(opset4\), ReLU \(extension\), ReLU \(opset99\)$"
    with pytest.raises(UnsupportedError, match=listed):
        inferq.load(net(layers, []))
    with pytest.raises(UnsupportedError, match=r"T39 \(opset1\), and more$"):
        inferq.load(net([layer(i, f"T{i}") for i in range(1000)], []))


RELU, RESULT = layer(1, "ReLU", 1), layer(2, "Result", 1, 0)
CHAIN = [(0, 0, 1, 0), (1, 1, 2, 0)]
F32 = 'element_type="f32"'


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (b'<!DOCTYPE n [<!ENTITY a "b">]><net version="11">&a;</net>', "has a DOCTYPE"),
        (b"<svg/>", "its root is <svg>"),
        (b"<dim/>", "its root is <dim>"),
        (b'<net version="7"/>', "IR version 7"),
        (b"<net/>", "version is missing"),
        (b'<net version="11"/>', "no outputs"),
        (b'<net version="11">\n<layers>', "line 2: it ends early"),
        (b'<net version="11"></ten>', "mismatched tag"),
        (b"<net %b/>" % b"".join(b'a%d="" ' % i for i in range(65)), "more than 64 attributes"),
        (b"<a>" * 100_000, "nested more than 64"),
        (net([PARAMETER, RELU, RESULT], CHAIN[1:]), 'layer "n1" .*no edge leads to port 0'),
        (net([PARAMETER, RELU, RESULT], [*CHAIN, CHAIN[0]]), "two edges"),
        (net([PARAMETER, RELU, RESULT], [(1, 1, 1, 0), CHAIN[1]]), "depends on itself"),
        (net([PARAMETER, RELU, RESULT], [(0, 5, 1, 0)]), "output port 5 of layer 0"),
        (net([PARAMETER, PARAMETER], []), "has the id 0 too"),
        (net([PARAMETER, layer(1, "Add", 1), RESULT], CHAIN), "takes at least 2"),
        (net([PARAMETER, layer(1, "Elu", 1), RESULT], CHAIN), "alpha is missing"),
        (net([PARAMETER, layer(1, "Elu", 1, data='alpha="1,5"'), RESULT], CHAIN), "a number"),
        (net([layer(0, "Parameter", data=f'shape="2,x" {F32}')], []), "not a shape"),
        (net([layer(0, "Parameter", data='shape="" element_type="string"')], []), '"string"'),
        (constant_net(f'{F32} shape="?" offset="0" size="4"'), "not fixed"),
        (constant_net(f'{F32} shape="2" offset="0" size="4"'), "needs 8"),
        (constant_net(f'{F32} shape="1" offset="-4" size="4"'), "not a count of bytes"),
        (constant_net(f'{F32} shape="1" offset="{2**63 - 1}" size="4"'), "past the end"),
        (constant_net(f'{F32} shape="{2**39}" offset="0" size="{2**41}"'), "past the end"),
        (constant_net(f'{F32} shape="{2**32},{2**32}" offset="0" size="0"'), "2\\^40"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_the_cause(xml, message):
    with pytest.raises((InvalidModelError, UnsupportedError), match=message):
        inferq.load(xml, weights=bytes(8))


def test_shared_bytes_cannot_ask_for_much_memory():
    def sharing(sizes):
        layers = [
            layer(i, "Const", data=f'element_type="u8" shape="{n}" offset="0" size="{n}"')
            for i, n in enumerate(sizes)
        ]
        count = len(sizes)
        layers += [layer(count + i, "Result", 1, 0) for i in range(count)]
        return net(layers, [(i, 0, count + i, 0) for i in range(count)])

    size = 1 << 18
    assert len(inferq.load(sharing([size] * 100), weights=bytes(size)).outputs) == 100
    with pytest.raises(UnsupportedError, match="more than 16 times"):
        inferq.load(sharing(range(size - 100, size)), weights=bytes(size))


def test_a_deep_model():
    depth = 30_000
    layers = [PARAMETER, *(layer(i, "Negative", 1) for i in range(1, depth + 1))]
    edges = [(i, int(i > 0), i + 1, 0) for i in range(depth + 1)]
    model = inferq.load(net([*layers, layer(depth + 1, "Result", 1, 0)], edges), device="reference")
    assert model(np.float32([1, 2]))[0].tolist() == [1, 2]


def test_damaged_files_load_or_are_refused(linear, rng):
    values = ["", "0", "-1", "1, 1", "9" * 30, str(2**62), "nan", "u4", "Result", "Const", "x"]
    places = [match.span(1) for match in re.finditer(r'="([^"]*)"', linear.xml)]
    damaged = [linear.xml[:a] + value + linear.xml[b:] for a, b in places for value in values]
    damaged += [linear.xml[:cut] for cut in rng.integers(1, len(linear.xml) - 1, 50)]
    refused = 0
    for xml in damaged:
        try:
            inferq.load(xml.encode(), weights=linear.bin)
        except Error:
            refused += 1
    assert 50 < refused < len(damaged)
