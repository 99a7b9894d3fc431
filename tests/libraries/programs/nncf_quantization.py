"""One program converts ResNet-18, has NNCF calibrate it to int8, and runs it in a queue."""

import nncf
import numpy as np
import openvino as ov
import stages
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

PACKAGES = ("nncf",)
PEER = "openvino"
# An activation that lies between two levels may round either way, and later layers spread that.
TOLERANCE = 3e-2

IMAGES = np.random.default_rng(0).standard_normal((8, 1, 3, 224, 224), np.float32)


def prepare(folder):
    network = torchvision.models.resnet18().eval()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    model = ov.convert_model(network, example_input=IMAGES[0], input=IMAGES[0].shape)
    quantized = nncf.quantize(model, nncf.Dataset(list(IMAGES)), subset_size=len(IMAGES))
    ov.save_model(quantized, folder / "model.xml", compress_to_fp16=False)


def load(folder):
    hint = ov.properties.hint
    config = {
        hint.inference_precision: ov.Type.f32,
        hint.performance_mode: hint.PerformanceMode.THROUGHPUT,
    }
    queue = ov.AsyncInferQueue(ov.compile_model(folder / "model.xml", "CPU", config))
    logits = np.zeros((len(IMAGES), 1000), np.float32)

    def keep(request, index):
        logits[index] = request.get_output_tensor().data[0]

    def work():
        for index, image in enumerate(IMAGES):
            queue.start_async(image, index)
        queue.wait_all()
        return {"logits": logits.copy()}

    queue.set_callback(keep)
    return work


if __name__ == "__main__":
    stages.main(load, prepare)
