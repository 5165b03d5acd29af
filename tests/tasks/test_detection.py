import pytest
import torch
import transformers
from pytest import approx

import nsreport
from nsreport.errors import ConfigError
from tests.tasks.runs import comment, current, in_shards, int8, noise, output

pytest.importorskip("scipy")
BATCHES = list(torch.arange(24).split(6))


def scenes():
    """For each image, the reference's boxes, which lie apart, and the candidate's, moved and in another
    order.
    """
    generator, ours, theirs = torch.Generator().manual_seed(0), [], []
    for image in range(24):
        count = image % 7
        corners = torch.arange(count)[:, None] * 100 + torch.tensor([0.0, 0, 40, 40])
        scores, labels = torch.rand(count, generator=generator) * 0.8 + 0.2, torch.arange(count) % 3
        ours.append({"boxes": corners, "scores": scores, "labels": labels})
        kept = torch.randperm(count, generator=generator)[image % 2 :]
        moved = corners + torch.rand(count, 4, generator=generator) * 5
        changed = (scores + torch.randn(count, generator=generator) / 10).clamp(0.06, 0.99)
        changed[:1] /= 1 + 40 * (image % 3 == 0)
        theirs.append({"boxes": moved[kept], "scores": changed[kept], "labels": labels[kept]})
    return ours, theirs


def as_rows(image):
    return torch.cat([image["boxes"], image["scores"][:, None], image["labels"][:, None]], 1)


def seeing(images, form=dict):
    return lambda rows: [form(images[int(row)]) for row in rows]


def confident(images):
    return [{key: value[image["scores"] >= 0.5] for key, value in image.items()} for image in images]


@pytest.mark.parametrize("form", [dict, as_rows])
def test_f1_is_counted_and_map_is_that_of_torchmetrics_whole_and_in_shards(form):
    coco = pytest.importorskip("faster_coco_eval")
    ours, theirs = scenes()
    expected, found = (
        {(n, int(x) // 100) for n, k in enumerate(confident(side)) for x in k["boxes"][:, 0]}
        for side in (ours, theirs)
    )
    models = seeing(ours, form), seeing(theirs, form)
    for measured in (current(nsreport.compare(*models, BATCHES)), in_shards(*models, BATCHES, 3)):
        assert measured.outputs[0].agreement == approx(
            2 * len(expected & found) / (len(expected) + len(found)), abs=1e-6
        )
        assert measured.metrics[0].candidate == approx(coco_map(coco, confident(ours), theirs), abs=0.005)


def coco_map(coco, truth, found):
    """With the evaluator under torchmetrics' `MeanAveragePrecision`, which itself needs torchvision."""

    def rows(images):
        return [
            {
                "image_id": n,
                "bbox": [x, y, r - x, b - y],
                "area": (r - x) * (b - y),
                "score": s,
                "category_id": int(c),
                "iscrowd": 0,
            }
            for n, image in enumerate(images)
            for x, y, r, b, s, c in as_rows(image).tolist()
        ]

    annotations = [row | {"id": n + 1} for n, row in enumerate(rows(truth))]
    known = coco.COCO(
        {
            "images": [{"id": n} for n in range(len(truth))],
            "categories": [{"id": n} for n in range(3)],
            "annotations": annotations,
        }
    )
    evaluation = coco.COCOeval_faster(known, known.loadRes(rows(found)), "bbox")
    evaluation.run()
    return float(evaluation.stats[0])


def test_boxes_in_another_order_are_the_same_and_none_at_all_fail(tmp_path):
    ours, _ = scenes()
    turned, blind = (
        [{key: change(value) for key, value in image.items()} for image in ours]
        for change in (lambda v: v.flip(0), lambda v: v[:0])
    )
    same = current(nsreport.compare(seeing(ours), seeing(turned), BATCHES)).outputs[0]
    assert same.agreement == 1 and same.sqnr_db >= 100
    report = nsreport.compare(seeing(ours), seeing(blind), BATCHES)
    assert (report.verdict, current(report).metrics[0].candidate) == ("fail", 0)
    assert "boxes differ most" in comment(report, tmp_path)


def test_plain_rows_of_varying_number_are_a_set():
    rows = noise(200, 8)
    report = nsreport.compare(
        lambda x: x[x[:, 0] > 0], lambda x: (x * 1.01)[x[:, 0] > 0.1].flip(0), list(rows.split(50))
    )
    ours, theirs = (int((rows[:, 0] > least).sum()) for least in (0, 0.1))
    assert output(report, "output").agreement == approx(2 * theirs / (ours + theirs), abs=1e-6)
    assert output(report, "output").sqnr_db == approx(40, abs=0.01)


def test_what_is_no_detections_cannot_be_declared_so():
    with pytest.raises(ConfigError, match="cannot be read as `detections`"):
        nsreport.compare(lambda x: x, lambda x: x + 1, noise(4, 3), read={"output": "detections"})


@torch.no_grad()
def test_a_transformers_detector_is_judged_by_its_boxes_in_any_order_of_queries():
    torch.manual_seed(0)
    config = transformers.YolosConfig(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, image_size=[32, 32],
        num_detection_tokens=12, num_labels=3, initializer_range=0.4,
    )  # fmt: skip
    model, images = transformers.YolosForObjectDetection(config).eval(), noise(16, 3, 32, 32)
    turned = int8(model)
    turned.register_forward_hook(
        lambda _, __, result: {key: result[key].flip(1) for key in ("logits", "pred_boxes")}
    )
    plain, report = (nsreport.compare(model, each, images, blame_batches=0) for each in (int8(model), turned))
    scores = model(images).logits.softmax(-1)[..., :-1]
    assert output(report, "logits").answers == output(plain, "logits").answers
    assert output(report, "logits").answers.count == int((scores.amax(-1) >= 0.5).sum()) > 0
    assert output(report, "pred_boxes").sqnr_db == output(plain, "pred_boxes").sqnr_db
    ruined = int8(model, "class_labels_classifier.layers.1")
    failed = nsreport.compare(int8(model), ruined, images, reference=model)
    assert (failed.verdict, failed.runs[0].change.culprits) == ("fail", ["class_labels_classifier.layers.1"])


def test_images_may_come_as_a_list_and_boxes_with_masks():
    ours, theirs = (
        [k | {"masks": k["scores"].view(-1, 1, 1, 1) * torch.ones(1, 4, 4)} for k in side]
        for side in scenes()
    )
    batches = [([torch.full((3, 4, 4), row) for row in rows],) for rows in torch.arange(24).split(2)]
    listed = [
        lambda images, side=side: [side[int(image[0, 0, 0])] for image in images] for side in (ours, theirs)
    ]
    expected = current(nsreport.compare(seeing(ours), seeing(theirs), BATCHES)).outputs[0].answers
    measured = current(nsreport.compare(*listed, batches))
    assert (measured.samples, measured.outputs[0].answers) == (24, expected)
