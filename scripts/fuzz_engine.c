// libFuzzer's entry: runs its input as a kernel. sanitize_engine.py builds and starts it.
#include <stdlib.h>

#include "anygfx_engine.h"
#include "base.h"

typedef struct {
  const char *config;  // the bytes of an AnygfxConfig
  const char *prologue, *ending;
  size_t prologue_bytes;
} Chip;

#include "chips.h"  // CHIPS and DATA_BYTES, which the script writes

// An input is this, then instructions. Zeros give an ordinary kernel.
typedef struct {
  u8 chip;
  u8 checks;  // none, order, order with findings that let the kernel go on, or all
  u8 work_items, lds_bytes, scratch_bytes;
  u8 without_prologue;
  u16 properties;  // these four flip bits of the kernel descriptor
  u32 resources1, resources2, resources3;
} Header;

enum { TURNS = 3 };  // the budget: a kernel that is still running then is cancelled
enum { DESCRIPTOR_BYTES = 64, PACKET_BYTES = 64, KERNARG_POINTER = 8 };

static void require(bool condition) {
  if (!condition) abort();
}

static void check_report(u64 descriptor_address, const AnygfxOutcome *outcome) {
  require(outcome->status > ANYGFX_RUNNING && outcome->status <= ANYGFX_UNWRITTEN_VALUE);
  require(outcome->status <= ANYGFX_CANCELLED || strlen(outcome->reason));
  require(outcome->status <= ANYGFX_OUT_OF_MEMORY || strlen(outcome->instruction));
  require(outcome->lane >= -1 && outcome->lane < 64);
}

static u64 load_kernel(AnygfxGpu *gpu, const Chip *chip, const Header *header, const u8 *code, size_t bytes) {
  size_t before = header->without_prologue & 1 ? 0 : chip->prologue_bytes, after = before ? 4 : 0;
  size_t size = DESCRIPTOR_BYTES + before + bytes + after;
  u8 *image;
  u64 address = anygfx_allocate(gpu, size, DESCRIPTOR_BYTES, (void **)&image);
  const u32 descriptor[16] = {[4] = DESCRIPTOR_BYTES,
                              [11] = header->resources3 ^ 7,
                              [12] = header->resources1 ^ 7,
                              [13] = header->resources2 ^ 2 << 1,
                              [14] = header->properties ^ KERNARG_POINTER};
  memcpy(image, descriptor, DESCRIPTOR_BYTES);
  memcpy(image + DESCRIPTOR_BYTES, chip->prologue, before);
  memcpy(image + DESCRIPTOR_BYTES + before, code, bytes);
  memcpy(image + size - after, chip->ending, after);
  anygfx_mark_written(gpu, address, size);
  return address;
}

// The packet, and the arguments after it. The first points to a block of the host's, so that the sanitizer
// guards its very edges; the second to memory that nothing wrote.
static u64 make_packet(AnygfxGpu *gpu, const Header *header, u64 descriptor, void *data) {
  void *packet, *unwritten;
  u64 address = anygfx_allocate(gpu, PACKET_BYTES + 16, 0, &packet);
  u32 work_items = header->work_items ^ 64;
  const u32 sizes[8] = {2,
                        work_items | 1 << 16,
                        1,
                        work_items + header->work_items % 2,
                        1,
                        1,
                        header->scratch_bytes ^ 32,
                        5 * (header->lds_bytes ^ 128)};
  const u64 addresses[6] = {descriptor,
                            address + PACKET_BYTES,
                            0,
                            0,
                            anygfx_map(gpu, 0, data, DATA_BYTES),
                            anygfx_allocate(gpu, DATA_BYTES, 0, &unwritten)};
  memcpy(packet, sizes, sizeof sizes);
  memcpy((u8 *)packet + sizeof sizes, addresses, sizeof addresses);
  anygfx_mark_written(gpu, address, PACKET_BYTES + 16);
  return address;
}

int LLVMFuzzerTestOneInput(const u8 *input, size_t bytes) {
  Header header;
  if (bytes < sizeof header) return -1;
  memcpy(&header, input, sizeof header);
  const Chip *chip = &CHIPS[header.chip % COUNT_OF(CHIPS)];
  AnygfxConfig config;
  memcpy(&config, chip->config, sizeof config);
  config.checks_order = header.checks % 4 > 0;
  config.checks_unwritten = header.checks % 4 == 3;
  AnygfxGpu *gpu = anygfx_create(&config);
  if (header.checks % 4 == 2) anygfx_listen(gpu, &(AnygfxListener){.finding = check_report});

  void *data = aligned_alloc(DATA_BYTES, DATA_BYTES);
  memset(data, 0, DATA_BYTES);
  u64 descriptor = load_kernel(gpu, chip, &header, input + sizeof header, bytes - sizeof header);
  u64 packet = make_packet(gpu, &header, descriptor, data);
  AnygfxJob *job = anygfx_start(gpu, packet, packet, 0);
  for (u32 turn = 0; turn < TURNS && anygfx_run(job, 0) == ANYGFX_RUNNING; turn++) continue;
  AnygfxOutcome outcome;
  anygfx_finish(job, &outcome);
  check_report(descriptor, &outcome);
  anygfx_destroy(gpu);
  free(data);
  return 0;
}
