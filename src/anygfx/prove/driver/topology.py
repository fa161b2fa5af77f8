"""The files of /sys and /dev by which a program finds one CPU node and one GPU.

Clocks, caches and the memory bus aren't in the target table, so their values here are only plausible.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from anygfx.prove.engine.gpu import host_memory_bytes
from anygfx.targets import Feature, Generation, Target
from anygfx.targets.ids import override_version

GPU_ID = 0x4146
_MARK = "(anygfx)"
_MIB = 1 << 20
_CARVE_OUT_BYTES = 512 * _MIB  # what a BIOS commonly sets aside for an APU
_AMD, _RENDER_MINOR, _PCI_BUS, _FIRST_SIMD = 0x1002, 128, 3, 1 << 31
_PCI_ADDRESS = f"0000:{_PCI_BUS:02x}:00.0"
_SYSTEM_HEAP, _PUBLIC_VIDEO_HEAP = 0, 1
_DOUBLE_MAPPED_RING, _SRAM_ECC, _DOORBELL_TYPE_SHIFT = 1 << 14, 1 << 26, 12
# amdgpu's families, by the first digits of a chip's number: that of cards, and that of APUs.
_FAMILIES = {8: (130, 135), 9: (141, 142), 10: (143, 146), 11: (145, 148), 12: (152, 152)}


def memory_bytes() -> int:
    """Half of the host's, which is also what amdgpu lets an APU borrow."""
    return host_memory_bytes() // 2 // _MIB * _MIB


def device_id(target: Target) -> int:
    # The runtime trusts a known PCI id over the version, so a chip with no id gets one that it doesn't know.
    return target.pci_ids[0] if target.pci_ids else 0xFFFE


def family_id(target: Target) -> int:
    return _FAMILIES[target.generation // 10][target.apu]


def product_name(target: Target) -> str:
    return f"Virtual {target.products[0] if target.products else target.name} {_MARK}"


def is_stand_in(device_name: str) -> bool:
    """Whether a GPU that ROCm reports is `anygfx run`'s."""
    return _MARK in device_name


def write_topology(root: Path, target: Target) -> None:
    topology = "sys/devices/virtual/kfd/kfd/topology"
    pci_device = f"devices/pci0000:00/{_PCI_ADDRESS}"
    files = {
        "dev/kfd": "",
        f"dev/dri/renderD{_RENDER_MINOR}": "",
        "sys/module/amdgpu/initstate": "live\n",
        f"{topology}/generation_id": "1\n",
        f"{topology}/system_properties": _lines(platform_oem=0, platform_id=0, platform_rev=0),
        **_under(f"{topology}/nodes/0", _cpu_node()),
        **_under(f"{topology}/nodes/1", _gpu_node(target)),
        **_under(f"sys/{pci_device}", _pci_device(target)),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "sys/class/drm").mkdir(parents=True)
    (root / "sys/class/kfd").symlink_to("../devices/virtual/kfd")
    (root / "dev/shm").mkdir()
    for node in ("card0", f"renderD{_RENDER_MINOR}"):
        (root / "sys" / pci_device / "drm" / node).mkdir(parents=True)
        (root / "sys" / pci_device / "drm" / node / "device").symlink_to(f"../../../{_PCI_ADDRESS}")
        (root / "sys/class/drm" / node).symlink_to(f"../../{pci_device}/drm/{node}")


def _under(folder: str, files: Mapping[str, str]) -> dict[str, str]:
    return {f"{folder}/{name}": text for name, text in files.items()}


def _lines(**values: object) -> str:
    return "".join(f"{name} {value}\n" for name, value in values.items())


def _bank(heap: int, size: int) -> str:
    return _lines(heap_type=heap, size_in_bytes=size, flags=0, width=256, mem_clk_max=1000)


def _pci_express_link(source: int, destination: int) -> str:
    # The flags say that the link is on, and has the atomics that device printf needs.
    return _lines(type=2, node_from=source, node_to=destination, weight=20, max_bandwidth=16000, flags=1)


def _cache(level: int, kib: int, compute_units: int) -> str:
    data_cache_of_gpu = 9
    return _lines(
        processor_id_low=_FIRST_SIMD,
        level=level,
        size=kib,
        cache_line_size=64,
        type=data_cache_of_gpu,
        sibling_map=",".join("1" * min(compute_units, 256)),
    )


def _cpu_node() -> dict[str, str]:
    properties = _lines(
        cpu_cores_count=os.cpu_count() or 1,
        simd_count=0,
        mem_banks_count=1,
        caches_count=0,
        io_links_count=1,
        p2p_links_count=0,
        cpu_core_id_base=0,
        gfx_target_version=0,
        vendor_id=0,
        device_id=0,
        drm_render_minor=0,
        max_engine_clk_ccompute=1000,
    )
    return {
        "gpu_id": "0\n",
        "name": "\n",
        "properties": properties,
        "mem_banks/0/properties": _bank(_SYSTEM_HEAP, host_memory_bytes()),
        "io_links/0/properties": _pci_express_link(0, 1),
    }


def _waves_per_simd(target: Target) -> int:
    if target.generation >= Generation.GFX10_1:
        return 16 if target.generation >= Generation.GFX10_3 else 20
    return 8 if Feature.CDNA2_INSTS in target.features else 10


def _capability(target: Target) -> int:
    if target.generation < Generation.GFX9:
        return 1 << _DOORBELL_TYPE_SHIFT | _DOUBLE_MAPPED_RING
    return 2 << _DOORBELL_TYPE_SHIFT | (_SRAM_ECC if Feature.SRAMECC in target.features else 0)


def _gpu_node(target: Target) -> dict[str, str]:
    units = target.compute_units
    major, minor, stepping = map(int, override_version(target).split("."))
    engines = next(count for count in (4, 2, 1) if units % (2 * count) == 0 or count == 1)
    properties = _lines(
        cpu_cores_count=0,
        simd_count=units * target.simds_per_compute_unit,
        mem_banks_count=1,
        caches_count=2,
        io_links_count=1,
        p2p_links_count=0,
        cpu_core_id_base=0,
        simd_id_base=_FIRST_SIMD,
        max_waves_per_simd=_waves_per_simd(target),
        lds_size_in_kb=target.lds_bytes // 1024,
        gds_size_in_kb=0,
        num_gws=0,
        wave_front_size=target.wave_sizes[0],
        array_count=engines,
        simd_arrays_per_engine=1,
        cu_per_simd_array=units // engines,
        simd_per_cu=target.simds_per_compute_unit,
        max_slots_scratch_cu=32,
        gfx_target_version=major * 10000 + minor * 100 + stepping,
        vendor_id=_AMD,
        device_id=device_id(target),
        location_id=_PCI_BUS << 8,
        domain=0,
        drm_render_minor=_RENDER_MINOR,
        hive_id=0,
        num_sdma_engines=0,
        num_sdma_xgmi_engines=0,
        num_sdma_queues_per_engine=0,
        num_cp_queues=8,
        max_engine_clk_fcompute=1000,
        local_mem_size=0,
        fw_version=1000,  # newer than any that the runtime works around
        capability=_capability(target),
        sdma_fw_version=0,
        unique_id=0,
        num_xcc=1,
        max_engine_clk_ccompute=1000,
    )
    return {
        "gpu_id": f"{GPU_ID}\n",
        "name": f"{target.name}\n",
        "properties": properties,
        "mem_banks/0/properties": _bank(_PUBLIC_VIDEO_HEAP, memory_bytes()),
        "caches/0/properties": _cache(1, 16, 1),
        "caches/1/properties": _cache(2, 4096, units),
        "io_links/0/properties": _pci_express_link(1, 0),
    }


def _pci_device(target: Target) -> dict[str, str]:
    video_bytes = _CARVE_OUT_BYTES if target.apu else memory_bytes()
    return {
        "vendor": f"{_AMD:#06x}\n",
        "device": f"{device_id(target):#06x}\n",
        "mem_info_vram_total": f"{video_bytes}\n",
        "mem_info_vram_used": "0\n",
        "mem_info_gtt_total": f"{memory_bytes()}\n",
        "mem_info_gtt_used": "0\n",
    }
