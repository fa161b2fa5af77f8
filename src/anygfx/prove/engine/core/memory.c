// The GPU's address space: a sorted table of regions, each exact to the byte.
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

// The addresses that the engine hands out. Regions lie far apart, so that a stray access finds nothing, and
// an address isn't used again until millions of others have been.
static const u64 FIRST_ADDRESS = 1ull << 40, LAST_ADDRESS = 1ull << 47, GAP = 1 << 26;
enum { ALIGNMENT = 256, PAGE = 4096 };

// The number of regions that start at or below `address`.
static u32 regions_up_to(const AnygfxGpu *gpu, u64 address) {
  u32 low = 0, high = gpu->region_count;
  while (low < high) {
    u32 middle = (low + high) / 2;
    if (gpu->regions[middle]->address <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

static Region *last_starting_by(const AnygfxGpu *gpu, u64 address) {
  u32 count = regions_up_to(gpu, address);
  return count ? gpu->regions[count - 1] : NULL;
}

// An empty region still takes up its address.
static const Region *overlapping(const AnygfxGpu *gpu, u64 address, u64 bytes) {
  const Region *region = last_starting_by(gpu, address + MAX(bytes, 1) - 1);
  return region && region->address + MAX(region->bytes, 1) > address ? region : NULL;
}

static u64 choose_address(AnygfxGpu *gpu, u64 bytes) {
  for (u32 laps = 0; laps < 2;) {
    u64 address = round_up_to(MAX(gpu->next_address, FIRST_ADDRESS), GAP) + GAP;
    const Region *in_the_way = overlapping(gpu, address - GAP, bytes + 2 * GAP);
    gpu->next_address = in_the_way ? in_the_way->address + in_the_way->bytes + 1 : address + bytes + PAGE;
    if (gpu->next_address > LAST_ADDRESS) gpu->next_address = 0, laps++;
    else if (!in_the_way) return address;
  }
  return 0;
}

static bool make_room(Region ***list, u32 count, u32 *capacity) {
  if (count < *capacity) return true;
  Region **larger = realloc(*list, (2 * count + 16) * sizeof *larger);
  if (larger) *list = larger, *capacity = 2 * count + 16;
  return larger;
}

static void destroy_region(Region *region) {
  free(region->owned);
  free(region->shadow);
  free(region);
}

// Takes over the region's memory, and frees it on failure.
static u64 add_region(AnygfxGpu *gpu, Region wanted, u64 low_bits) {
  Region *region = malloc(sizeof *region);
  pthread_mutex_lock(&gpu->lock);
  if (!wanted.address && (wanted.address = choose_address(gpu, wanted.bytes))) wanted.address += low_bits;
  bool fits = region && wanted.address && !overlapping(gpu, wanted.address, wanted.bytes) &&
              make_room(&gpu->regions, gpu->region_count, &gpu->region_capacity);
  if (fits) {
    *region = wanted;
    region->holders = 1;
    u32 index = regions_up_to(gpu, wanted.address);
    memmove(gpu->regions + index + 1, gpu->regions + index, (gpu->region_count++ - index) * sizeof region);
    gpu->regions[index] = region;
  }
  pthread_mutex_unlock(&gpu->lock);
  if (!fits) free(wanted.owned), free(wanted.shadow), free(region);
  return fits ? wanted.address : 0;
}

u64 anygfx_allocate(AnygfxGpu *gpu, u64 bytes, u64 read_only_bytes, void **host) {
  if (bytes > LAST_ADDRESS) return 0;
  Region region = {.bytes = bytes, .read_only_bytes = read_only_bytes, .owned = calloc(1, bytes + ALIGNMENT)};
  if (!region.owned) return 0;
  *host = region.host = (u8 *)round_up_to((uintptr_t)region.owned, ALIGNMENT);
  if (gpu->config.checks_unwritten) {
    if (!(region.shadow = malloc(bytes + 1))) return free(region.owned), 0;
    memset(region.shadow, 0xff, bytes);
  }
  return add_region(gpu, region, 0);
}

u64 anygfx_map(AnygfxGpu *gpu, u64 address, void *host, u64 bytes) {
  // An atomic that is aligned for the GPU must be so for the host.
  if (bytes > LAST_ADDRESS || address > 2 * LAST_ADDRESS || (address && (address ^ (uintptr_t)host) % 8))
    return 0;
  return add_region(gpu, (Region){.address = address, .bytes = bytes, .host = host}, (uintptr_t)host % PAGE);
}

bool anygfx_unmap(AnygfxGpu *gpu, u64 address) {
  pthread_mutex_lock(&gpu->lock);
  u32 count = regions_up_to(gpu, address);
  Region *region = count && gpu->regions[count - 1]->address == address ? gpu->regions[count - 1] : NULL;
  u64 bytes = region ? region->bytes : 0;
  bool held_descriptors = region && region->holds_descriptors, unused = region && --region->holders == 0;
  if (region)
    memmove(gpu->regions + count - 1, gpu->regions + count, (gpu->region_count-- - count) * sizeof region);
  pthread_mutex_unlock(&gpu->lock);
  if (held_descriptors) forget_programs_in(gpu, address, bytes);
  if (unused) destroy_region(region);
  return region;
}

bool anygfx_mark_written(AnygfxGpu *gpu, u64 address, u64 bytes) {
  Regions regions = {.gpu = gpu};
  const Region *region = region_at(&regions, address);
  bool inside = bytes == 0 || (region && region_holds(region, address, bytes));
  if (inside && region && region->shadow) memset(region->shadow + (address - region->address), 0, bytes);
  release_regions(&regions);
  return inside;
}

void *anygfx_locate(AnygfxGpu *gpu, u64 address, u64 bytes) {
  pthread_mutex_lock(&gpu->lock);
  const Region *region = last_starting_by(gpu, address);
  u8 *host =
      region && region_holds(region, address, bytes) ? region->host + (address - region->address) : NULL;
  pthread_mutex_unlock(&gpu->lock);
  return host;
}

Region *region_at(Regions *regions, u64 address) {
  Region **held = regions->held;
  for (u32 index = 0; index < regions->count; index++) {
    Region *region = held[index];
    if (address - region->address >= region->bytes) continue;
    if (index >= 4)
      held[index] = held[index / 2], held[index / 2] = region;  // busy regions drift to the front
    return region;
  }
  pthread_mutex_lock(&regions->gpu->lock);
  Region *region = last_starting_by(regions->gpu, address);
  if (region && region_holds(region, address, 1) &&
      make_room(&regions->held, regions->count, &regions->capacity)) {
    region->holders++;
    regions->held[regions->count++] = region;
  } else {
    region = NULL;
  }
  pthread_mutex_unlock(&regions->gpu->lock);
  return region;
}

const u8 *host_bytes(Regions *regions, u64 address, u64 bytes) {
  const Region *region = region_at(regions, address);
  return region && region_holds(region, address, bytes) ? region->host + (address - region->address) : NULL;
}

void release_regions(Regions *regions) {
  pthread_mutex_lock(&regions->gpu->lock);
  for (u32 index = 0; index < regions->count; index++)
    if (--regions->held[index]->holders == 0) destroy_region(regions->held[index]);
  pthread_mutex_unlock(&regions->gpu->lock);
  free(regions->held);
}

static u64 distance_from(const Region *region, u64 address) {
  if (!region) return UINT64_MAX;
  return address < region->address ? region->address - address
                                   : address - MIN(address, region->address + region->bytes);
}

void describe_stray_address(AnygfxGpu *gpu, u64 address, char *text, size_t size) {
  enum { NEAR = 1 << 20 };
  pthread_mutex_lock(&gpu->lock);
  u32 count = regions_up_to(gpu, address);
  const Region *below = count ? gpu->regions[count - 1] : NULL;
  const Region *above = count < gpu->region_count ? gpu->regions[count] : NULL;
  const Region *near = distance_from(below, address) <= distance_from(above, address) ? below : above;
  if (near && distance_from(near, address) < MAX(near->bytes, NEAR))
    snprintf(text, size, "which is offset %lld of the %llu-byte allocation at %#llx",
             (long long)(address - near->address), (unsigned long long)near->bytes,
             (unsigned long long)near->address);
  else snprintf(text, size, "which is near no allocation: a null, freed, host or wild pointer");
  pthread_mutex_unlock(&gpu->lock);
}

AnygfxGpu *anygfx_create(const AnygfxConfig *config) {
  AnygfxGpu *gpu = formats_of(config->generation) ? calloc(1, sizeof *gpu) : NULL;
  if (!gpu) return NULL;
  gpu->config = *config;
  init_decoder(&gpu->decoder, config);
  pthread_mutex_init(&gpu->lock, NULL);
  return gpu;
}

void anygfx_listen(AnygfxGpu *gpu, const AnygfxListener *listener) { gpu->listener = *listener; }

void anygfx_destroy(AnygfxGpu *gpu) {
  while (gpu->region_count) anygfx_unmap(gpu, gpu->regions[gpu->region_count - 1]->address);
  forget_programs_in(gpu, 0, UINT64_MAX);
  pthread_mutex_destroy(&gpu->lock);
  free(gpu->regions);
  free(gpu);
}
