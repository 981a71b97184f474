/* How OpenCL devices are recognised, from names that real drivers report. */
#include "expect.h"
#include "gpu/opencl/family.h"

static void gpus_are_known_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"Mali-T860 ARM Platform", "mali-midgard"},
        {"Mali-G52 r1 (Panfrost) rusticl", "mali-bifrost"},
        {"Mali-G71 ARM Platform", "mali-bifrost"},
        {"Mali-G710 r0p0 ARM Platform", "mali-valhall"},
        {"Mali-G310 r0p0 ARM Platform", "mali-valhall"},
        {"Mali-LODX r0p0 ARM Platform", "mali-valhall"},
        {"QUALCOMM Adreno(TM) QUALCOMM Snapdragon(TM)", "adreno"},
        {"PowerVR B-Series BXM-4-64 PowerVR", "powervr"},
        {"Vivante OpenCL Device GC7000L.6214.0000 Vivante OpenCL Platform", "vivante"},
        {"V3D 7.1.7.0 rusticl", "videocore"},
        {"Intel(R) UHD Graphics 620 Intel(R) OpenCL Graphics", "intel"},
        {"Tesla T4 NVIDIA CUDA", "nvidia"},
        {"Unheard Of", "integrated"},
    };
    for (size_t i = 0; i < RN_COUNT_OF(cases); i++)
        assert_string_equal(rn_family_of(cases[i][0], true, true)->name, cases[i][1]);
    assert_string_equal(rn_family_of("Unheard Of", true, false)->name, "card");
    assert_string_equal(rn_family_of("Intel(R) Xeon(R) Intel(R) OpenCL", false, true)->name, "cpu");
}

static void quirks_add_up(void **state)
{
    (void)state;
    rn_quirks software = rn_quirks_of("llvmpipe (LLVM 15.0.6, 256 bits) rusticl");
    assert_true(software.runs_on_cpu && software.distrusts_finish && !software.serial_compiler);
    rn_quirks board = rn_quirks_of("Mali-G52 r1 (Panfrost) rusticl");
    assert_true(!board.runs_on_cpu && board.distrusts_finish);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gpus_are_known_by_name),
        cmocka_unit_test(quirks_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
