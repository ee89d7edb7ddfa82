// The encoder, for `steppe/models`, whose modules hold the layers. A configuration comes as JSON.

#include "io.h"
#include "literals.h"
#include "models/checkpoint.h"

namespace steppe::python {
namespace {

using models::BertConfig;

BertConfig config_of(const Call& c) { return BertConfig::from_json(c.text(0)); }

models::Head head_of(const Call& c) {
  const std::string_view name = c.text(1);
  if (name == "Model") return models::Head::None;
  if (name == "Pooler") return models::Head::Pooler;
  if (name == "ForQuestionAnswering") return models::Head::QuestionAnswering;
  if (name == "ForSequenceClassification") return models::Head::SequenceClassification;
  c.reject(1, "the name of a head");
}

/// The layers that a Python function finds by name.
class FoundLayers final : public models::Layers {
 public:
  explicit FoundLayers(nb::handle find) : find_(find) {}

  Array apply(const std::string& name, const Array& input) const override {
    return to_array(find_(to_str(name))(to_python(input)), name);
  }

  double dropout_rate(const std::string& name) const override {
    const nb::object layer = find_(to_str(name));
    const bool training = nb::cast<bool>(layer.attr("training"));
    return training ? nb::cast<double>(nb::getattr(layer, "p", nb::float_(0.0))) : 0;
  }

 private:
  nb::handle find_;
};

nb::object list_layers(const Call& c) {
  constexpr const char* kKinds[] = {"Linear", "Embedding", "LayerNorm", "Dropout"};
  nb::list layers;
  for (const models::LayerSpec& layer : models::layers_of(config_of(c), head_of(c))) {
    layers.append(
        nb::make_tuple(to_str(layer.name), kKinds[static_cast<int>(layer.kind)], layer.number,
                       layer.padding_idx ? to_python(Size(*layer.padding_idx)) : nb::none()));
  }
  return layers;
}

nb::object read_weights(const Call& c) {
  const models::Pretrained found = models::read_weights(
      to_path(c, 2), config_of(c), head_of(c),
      c.flag(3) ? models::NewHead::IfMissingOrMisshapen : models::NewHead::IfMissing,
      to_dtype(c[4], "from_pretrained"));
  return nb::make_tuple(to_dict(found.weights), to_strs(found.new_layers), to_dict(found.unused));
}

nb::object encode(const Call& c) {
  const BertConfig config = config_of(c);
  Arrays given = optional_arrays(c[2], name_of(config.family));
  given.resize(5);
  const models::Inputs inputs{given[0], given[1],  given[2], given[3],
                              given[4], c.flag(3), c.flag(4)};
  const models::BaseModelOutput output = encode(config, FoundLayers(c[1]), inputs, c.flag(5));
  return nb::make_tuple(to_python(output.last_hidden_state), to_python(output.pooler_output),
                        inputs.output_hidden_states ? to_tuple(output.hidden_states) : nb::none(),
                        inputs.output_attentions ? to_tuple(output.attentions) : nb::none());
}

nb::object answer(const Call& c) {
  const auto output = answer(config_of(c), FoundLayers(c[1]), {c.array(2), {}, {}, {}},
                             c.optional_array(3), c.optional_array(4));
  return to_tuple({output.loss, output.start_logits, output.end_logits});
}

nb::object classify(const Call& c) {
  const auto output = classify(config_of(c), FoundLayers(c[1]),
                               {c.array(2), c.optional_array(3), {}, {}}, c.optional_array(4));
  return to_tuple({output.loss, output.logits});
}

}  // namespace

void bind_models(nb::module_& module) {
  define_functions(
      module,
      {{"check_config_in(folder: PathLike) -> None", "",
        [](const Call& c) -> nb::object {
          BertConfig::from_pretrained(to_path(c, 0));
          return nb::none();
        }},
       {"encoder_layers(config: str, head: str) -> list[tuple[str, str, float, int | None]]",
        "Each one's name, class, epsilon or probability, and padding_idx.", list_layers},
       {"random_weights(config: str, head: str) -> dict[str, Array]", "",
        [](const Call& c) -> nb::object {
          return to_dict(models::random_weights(config_of(c), head_of(c)));
        }},
       {"read_weights(config: str, head: str, folder: PathLike, ignore_mismatched_sizes: bool, "
        "dtype: DTypeLike) -> tuple[dict[str, Array], list[str], dict[str, Array]]",
        "The weights, the layers that got random ones, and what else the checkpoint has.",
        read_weights},
       {"write_model(config: str, head: str, folder: PathLike, weights: dict[str, Array]) -> None",
        "",
        [](const Call& c) -> nb::object {
          models::write_model(to_path(c, 2), c.text(0), head_of(c), to_named_arrays(c, 3));
          return nb::none();
        }},
       {"encode(config: str, find: object, inputs: object, output_hidden_states: bool, "
        "output_attentions: bool, pool: bool) -> tuple[Array, Array | None, tuple[Array, ...] | "
        "None, tuple[Array, ...] | None]",
        "The inputs are ids, mask, token types, positions and embeddings.", encode},
       {"answer(config: str, find: object, states: Array, start_positions: ArrayLike | None, "
        "end_positions: ArrayLike | None) -> tuple[Array | None, Array, Array]",
        "The loss, and the logits of starts and of ends.", answer},
       {"classify(config: str, find: object, states: Array, pooled: Array | None, labels: "
        "ArrayLike | None) -> tuple[Array | None, Array]",
        "The loss and the logits.", classify}});
}

}  // namespace steppe::python
