// Runs ./simulate four times, each on a GPU that it leases: nextflow run main.nf
// This recipe is untested.

process simulate {
    input:
    val number

    output:
    stdout

    script:
    """
    gpubroker run --gpus 1 "${launchDir}/simulate" ${number}
    """
}

workflow {
    simulate(channel.of(0..3)).view()
}
