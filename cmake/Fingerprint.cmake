# Writes OUTPUT, a source file that defines ingot::build_fingerprint() from the bytes of INPUTS.
# The compile cache uses it, so that no build reads what another compiled.
set(all "")
foreach(input IN LISTS INPUTS)
  file(SHA1 "${input}" digest)
  string(APPEND all "${digest}")
endforeach()
string(SHA1 digest "${all}")
file(WRITE "${OUTPUT}" "#include <string_view>
namespace ingot {
std::string_view build_fingerprint() { return \"${VERSION}+${digest}\"; }
}
")
