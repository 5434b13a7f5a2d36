#!/bin/sh
# Does what pipeline.toml does, on this machine, and leaves the result in loop/merged.bam.
set -eu
rm -rf loop
mkdir -p loop/sorted
cd loop
ln -s ../genome.fa ../reads .

minimap2 -x sr -d genome.mmi genome.fa
for sample in $(tail -n +2 ../samples.csv); do
    minimap2 -ax sr -t 1 -R "@RG\\tID:$sample\\tSM:$sample" -o "$sample.sam" genome.mmi "reads/$sample.fq"
    samtools sort -o "$sample.bam" "$sample.sam"
    mv "$sample.bam" sorted
done
cd sorted
samtools merge -p -o ../merged.bam *.bam
