import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Hadoop's mini-cluster on loopback. Arguments: its folder, and the name node's port. */
public class MiniHdfs {
    public static void main(String[] arguments) throws Exception {
        File folder = new File(arguments[0]);
        Configuration settings = new Configuration();
        settings.set("dfs.namenode.safemode.extension", "0");
        new MiniDFSCluster.Builder(settings, folder)
                .format(!folder.exists())
                .nameNodePort(Integer.parseInt(arguments[1]))
                .build()
                .waitActive();
        System.out.println("ready");
        Thread.currentThread().join();
    }
}
