"""Sizes past which input is refused before any work is done."""

MIB = 1 << 20
GIB = 1 << 30

IMAGE_PIXELS = 1 << 28  # 16384 x 16384, above a 200-megapixel phone photo
IMAGE_SIDE = 1 << 20
RESIZED_SIDE = 1 << 30  # before a centre crop, which never computes the part that it cuts off
IMAGE_FILE_BYTES = 2 * GIB

ARRAY_BYTES = 16 * GIB  # of a validation file, unpacked
OBSERVATION_BYTES = 4 * GIB  # of one input in a saved comparison, unpacked

COCO_BYTES = 2 * GIB  # COCO's own training set has 450 MB.
IMAGE_LABEL_BYTES = 16 * MIB  # of one image's XML or text file

RECORD_BYTES = 2 * GIB - 1  # protobuf's own limit
SHARDS = 20_000  # in a split, so that the manifest is within JSON_BYTES

JSON_BYTES = 16 * MIB  # a timm config may list 21,843 class names
YAML_BYTES = 1 * MIB
DOCUMENT_DEPTH = 100
SKIPPED_CLASSES = 100_000  # that a list of names leaves out. Each gets its number as its name.
FORMULA_CHARACTERS = 10_000
FORMULA_DEPTH = 100

ZIP_LISTING_BYTES = 8 * MIB  # A file takes 46 and its name, so this is over 100,000 of them.
COMPARISON_LISTING_BYTES = 128 * MIB

BUNDLE_BYTES = 16 * GIB
BUNDLE_ENTRIES = 4096

PACKAGE_BYTES = 2 * GIB  # of a vendor's folder or zip file. A Zynq bitfile has up to 35 MB.

CACHE_BYTES = 8 * GIB  # Past this, the bundles used longest ago are dropped.
