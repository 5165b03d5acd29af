import pytest

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def words():
    """A tokenizer of the words w0 to w63, whose chat template puts w1 and w2 around each message."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    made = Tokenizer(models.WordLevel({f"w{index}": index for index in range(64)}, unk_token="w0"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{% for m in messages %}w1 {{ m.content }} w2 {% endfor %}{{ 'w3' if add_generation_prompt }}"
    return transformers.PreTrainedTokenizerFast(tokenizer_object=made, pad_token="w0", chat_template=template)
