//! Round trips through simple reference encoders, then the same chunks damaged.

mod encode;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::{Config, RngSeed};

use super::*;
use encode::Options;

fn config() -> Config {
    Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn filter(id: u32, parameters: &[u32]) -> Filter {
    Filter { id, name: String::new(), parameters: parameters.to_vec() }
}

fn decode(filters: &[Filter], stored: &[u8], len: usize) -> Result<Vec<u8>, CodecError> {
    let mut out = vec![0xaa; len];
    decode_chunk(filters, 0, stored, &mut out).map(|()| out)
}

/// Runs and noise, in whole 8-byte values so that every filter takes it.
fn data() -> impl Strategy<Value = Vec<u8>> {
    let run = (vec(any::<u8>(), 1..20), 1..30usize).prop_map(|(period, times)| period.repeat(times));
    vec(run, 1..20).prop_map(|runs| {
        let mut data = runs.concat();
        data.resize(data.len().next_multiple_of(8), 0);
        data
    })
}

fn options() -> impl Strategy<Value = Options> {
    (select(&[1, 2, 4, 8][..]), 1..40usize, 0..60usize).prop_map(|(size, groups, variant)| Options {
        size,
        groups,
        variant,
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_filter_round_trips(data in data(), options in options()) {
        for &id in BUILT_IN {
            let (filter, stored) = encode::stage(id, &data, options);
            prop_assert_eq!(&decode_stage(id, &filter.parameters, &stored, 0, data.len())?, &data);
            prop_assert_eq!(&decode(&[filter], &stored, data.len())?, &data);
        }
    }

    #[test]
    fn filters_combine_in_any_order_and_can_be_skipped(
        data in data(),
        options in options(),
        ids in subsequence(&[DEFLATE, SHUFFLE, FLETCHER32, BZIP2, LZF, BLOSC, LZ4, ZSTD][..], 0..5).prop_shuffle(),
        skip_mask in 0..16u32,
    ) {
        let (mut filters, mut stored) = (Vec::new(), data.clone());
        for (index, id) in ids.into_iter().enumerate() {
            let (filter, encoded) = encode::stage(id, &stored, options);
            filters.push(filter);
            if skip_mask >> index & 1 == 0 {
                stored = encoded;
            }
        }
        let mut out = vec![0; data.len()];
        decode_chunk(&filters, skip_mask, &stored, &mut out)?;
        prop_assert_eq!(out, data);
    }

    #[test]
    fn short_input_is_rejected(data in data(), options in options(), cut in any::<Index>()) {
        for &id in BUILT_IN {
            let (filter, stored) = encode::stage(id, &data, options);
            for len in [0, cut.index(stored.len()), stored.len() - 1] {
                prop_assert!(decode(std::slice::from_ref(&filter), &stored[..len], data.len()).is_err(), "{id}");
            }
        }
    }

    #[test]
    fn a_wrong_decoded_length_is_rejected(data in data(), options in options()) {
        for &id in BUILT_IN {
            let (filter, stored) = encode::stage(id, &data, options);
            prop_assert!(decode_stage(id, &filter.parameters, &stored, 0, data.len() - 1).is_err(), "{id}");
            for len in [0, data.len() - 1, data.len() + 1] {
                prop_assert!(decode(std::slice::from_ref(&filter), &stored, len).is_err(), "{id}");
            }
        }
    }

    /// Only formats with a checksum can notice all damage. The others must just stay within bounds.
    #[test]
    fn corrupt_input_never_panics(data in data(), options in options(), flips in vec((any::<Index>(), 1..=255u8), 8)) {
        for &id in BUILT_IN {
            let (filter, stored) = encode::stage(id, &data, options);
            for (&(at, flip), within) in flips.iter().zip([16, 64, 200, usize::MAX].into_iter().cycle()) {
                let mut damaged = stored.clone();
                damaged[at.index(stored.len().min(within))] ^= flip;
                let result = decode(std::slice::from_ref(&filter), &damaged, data.len());
                if [DEFLATE, FLETCHER32, BZIP2].contains(&id) {
                    prop_assert!(result.ok().is_none_or(|out| out == data), "{id}");
                }
            }
        }
    }

    #[test]
    fn corrupt_parameters_never_panic(
        data in data(),
        options in options(),
        at in any::<Index>(),
        value in prop_oneof![Just(0), Just(u32::MAX), 0..70u32, any::<u32>()],
    ) {
        for &id in BUILT_IN {
            let (Filter { mut parameters, .. }, stored) = encode::stage(id, &data, options);
            if !parameters.is_empty() {
                let at = at.index(parameters.len());
                parameters[at] = value;
                for parameters in [&parameters[..at], &parameters] {
                    prop_assert!(decode_stage(id, parameters, &stored, 0, 9999).map_or(0, |out| out.len()) <= 9999);
                }
            }
        }
    }

    #[test]
    fn noise_is_rejected(data in data(), options in options(), noise in vec(any::<u8>(), 0..200)) {
        for &id in BUILT_IN {
            let (filter, _) = encode::stage(id, &data, options);
            prop_assert!(decode(&[filter], &noise, 1 << 16).is_err(), "{id}");
        }
    }

    #[test]
    fn blosc2_arrays_round_trip(axes in vec((1..9usize, 1..9usize, 1..5usize), 0..4), options in options()) {
        let len = axes.iter().map(|axis| axis.0).product::<usize>() * options.size;
        let data = ramp(len);
        prop_assert_eq!(decode(&[filter(BLOSC2, &[])], &encode::b2nd(&data, &axes, options), len)?, data);
    }
}

fn ramp(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

#[test]
fn shuffles_handle_every_shape_of_tile() {
    for size in (1..=18).chain([33, 275]) {
        for count in [0, 1, 2, 15, 16, 17, 33, 65, 128, 150] {
            let data = ramp(size * count + size / 2);
            let mut out = vec![0; data.len()];
            shuffle::unshuffle(size, &encode::shuffle(size, &data), &mut out);
            assert_eq!(out, data, "bytes of {count} x {size}");
            out.fill(0);
            bitshuffle::unshuffle_bits(size, &encode::shuffle_bits(size, &data), &mut out).unwrap();
            assert_eq!(out, data, "bits of {count} x {size}");
        }
    }
}

#[test]
fn fletcher32_handles_extreme_sums_and_the_legacy_order() {
    for data in [vec![0; 20_000], vec![0xff; 20_000], ramp(20_001)] {
        let mut stored = encode::fletcher32(&data);
        assert_eq!(fletcher32::verify(&stored).unwrap(), data);
        stored[data.len()..].chunks_mut(2).for_each(<[u8]>::reverse);
        assert_eq!(fletcher32::verify(&stored).unwrap(), data);
    }
}

#[test]
fn blosclz_has_long_and_far_matches() {
    // Three literals, a run of the last, then the first three again from 9,192 bytes back.
    let run = [&[0xe0][..], &[255; 36], &[0, 0]].concat();
    let stored = [&[0x22, 1, 2, 3][..], &run, &[0x3f, 255, 3, 232], &[0, 9]].concat();
    let expected = [&[1, 2][..], &[3; 9190], &[1, 2, 3, 9]].concat();
    let mut out = vec![0; expected.len()];
    buffer::decompress_exact(lz77::decompress::<true>, &stored, &mut out).unwrap();
    assert_eq!(out, expected);
}

/// The reference encoder only splits and copies samples. This chunk, from libaec, has zero runs and pairs too.
#[test]
fn szip_reads_low_entropy_blocks() {
    let expected: Vec<u8> = (0..1000).map(|at| 7 + u8::from(at > 200 && at % 9 == 0 && at < 300)).collect();
    let stored = [
        232, 3, 0, 0, 0, 112, 0, 0, 4, 120, 34, 242, 95, 196, 23, 57, 124, 96, 179, 229, 199, 5, 63, 148, 120, 34, 242,
        95, 196, 23, 0, 128, 64,
    ];
    assert_eq!(decode(&[filter(SZIP, &[169, 8, 8, 1000])], &stored, expected.len()).unwrap(), expected);
}

#[test]
fn zfp_reads_big_endian_files_into_unaligned_buffers() {
    let data = ramp(80);
    let (mut filter, stored) = encode::stage(ZFP, &data, Options { size: 8, groups: 1, variant: 0 });
    filter.parameters[1..].iter_mut().for_each(|word| *word = word.swap_bytes());
    let mut out = [0; 81];
    decode_chunk(&[filter], 0, &stored, &mut out[1..]).unwrap();
    out[1..].chunks_mut(8).for_each(<[u8]>::reverse);
    assert_eq!(out[1..], data);
}

#[test]
fn an_intermediate_stage_cannot_outgrow_the_chunk() {
    let (deflate, stored) = encode::stage(DEFLATE, &vec![0; 1 << 20], Options { size: 1, groups: 1, variant: 0 });
    let error = decode(&[filter(SHUFFLE, &[4]), deflate], &stored, 100).unwrap_err();
    assert_eq!(error.to_string(), "filter deflate (1): the data decodes to more than 65736 bytes");
}

#[test]
fn errors_name_the_filter() {
    let message = |filter| decode(&[filter], &[1, 2, 3, 4, 5], 1).unwrap_err().to_string();
    assert_eq!(message(filter(FLETCHER32, &[])), "filter fletcher32 (3): the checksum does not match");
    assert_eq!(message(filter(305, &[])), "filter lzo (305): it is not built in");
    assert_eq!(message(Filter { name: "mine".into(), ..filter(400, &[]) }), "filter mine (400): it is not built in");
    assert_eq!(message(filter(400, &[])), "filter 400: it is not built in");
}
