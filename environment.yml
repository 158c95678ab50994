# Everything that ./dev needs: the toolchain, native libraries, linters and test tools.
name: ingot
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx=16
  - clangxx=22.1  # for the sanitizers, the fuzzers and Arm
  - clang-tools=22.1
  - lld=22.1
  - cmake>=4.4
  - ninja=1.13
  - ccache=4
  # Native libraries
  - libhwy=1.4
  - libonnx=1.22
  - libprotobuf
  - flatbuffers=25.12
  - xxhash=0.8
  - fmt=12.2
  - cli11=2.7
  - nlohmann_json=3.12
  - simdjson=4.6
  - cpp-httplib=0.43
  # Python package
  - python=3.11
  - numpy=2
  - cloudpickle=3
  - scikit-build-core=1.1
  - auditwheel=6
  - patchelf
  # Tests and checks
  - gtest=1.18
  - pkgconf
  - onnx=1.22
  - onnxruntime=*=*cpu
  - sympy  # for onnxruntime.quantization
  - pytest
  - ruff=0.16
  - mypy=2
  # conda-forge has an older nanobind, and lacks what the HTTP client needs for this Python.
  - pip
  - pip:
      - nanobind>=3.1,<4
      - tritonclient[http]>=2.60,<3
