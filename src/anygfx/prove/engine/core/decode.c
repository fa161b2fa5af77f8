// From bytes to named fields, by the same tables as isa/decoder.py.
#include "instruction.h"

void init_decoder(Decoder *decoder, const AnygfxConfig *config) {
  decoder->formats = formats_of(config->generation);
  for (const Opcode *opcode = OPCODES; opcode < OPCODES + OPCODE_COUNT; opcode++)
    if ((opcode->sets & config->instruction_sets) == config->instruction_sets)
      decoder->opcodes[opcode->format][opcode->number] = opcode;
}

static i32 read_field(const FieldLayout *field, const u8 *code) {
  u32 value = bits_of(load64(code + field->low / 8), field->low % 8, field->width);
  u32 unused = 32 - field->width;
  return field->is_signed ? (i32)(value << unused) >> unused : (i32)value;
}

static void read_fields(const FieldLayout *field, const u8 *code, Fields *fields) {
  for (; field->width; field++) *(i32 *)((u8 *)fields + field->member) = read_field(field, code);
}

static Extension extension_of(const FormatLayout *layout, u32 src0) {
  Extension asked = src0 == CODE_SDWA                                       ? EXTENSION_SDWA
                    : src0 == CODE_DPP16                                    ? EXTENSION_DPP16
                    : src0 == CODE_DPP8 || src0 == CODE_DPP8_FETCH_INACTIVE ? EXTENSION_DPP8
                                                                            : EXTENSION_NONE;
  return layout->extensions >> asked & 1 ? asked : EXTENSION_NONE;
}

static bool has_literal(const FormatLayout *layout, const u8 *code, const Instruction *in) {
  for (const FieldLayout *field = layout->literal_fields; field->width; field++)
    if (read_field(field, code) == CODE_LITERAL) return true;
  return (in->opcode && in->opcode->always_literal) || (in->opcode_y && in->opcode_y->always_literal);
}

void decode(const Decoder *decoder, const u8 *code, Instruction *in) {
  *in = (Instruction){.format = FORMAT_COUNT, .bytes = 4};
  const FormatLayout *layout = decoder->formats;
  while (layout->words && (load32(code) & layout->mask) != layout->match) layout++;
  if (!layout->words) return;

  read_fields(layout->fields, code, &in->f);
  in->format = layout->format;
  in->bytes = 4 * (layout->words + in->f.extra_words);
  in->opcode = decoder->opcodes[in->format][in->f.op];
  if (in->format == FORMAT_VOPD) {
    in->opcode_y = decoder->opcodes[in->format][in->f.op_y];
    if (!in->opcode_y) in->opcode = NULL;
  }

  const u8 *last_word = code + in->bytes;
  in->extension = extension_of(layout, in->f.src0);
  if (in->extension != EXTENSION_NONE) {
    in->f.fetch_inactive = in->f.src0 == CODE_DPP8_FETCH_INACTIVE;
    const FieldLayout *fields = in->extension == EXTENSION_SDWA    ? SDWA_FIELDS
                                : in->extension == EXTENSION_DPP16 ? DPP16_FIELDS
                                                                   : DPP8_FIELDS;
    u8 padded[12] = {0};
    memcpy(padded, last_word, 4);
    read_fields(fields, padded, &in->f);
    in->bytes += 4;
  } else if (has_literal(layout, code, in)) {
    in->literal = load32(last_word);
    in->bytes += 4;
  }
}
